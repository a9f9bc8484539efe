# Δ-GAN on a few thousand CelebA faces, sized for a CPU: under 20 minutes on two cores.
extends: delta_celeba.yaml
model:
  generator_x: {width: 32}
  generator_y: {width: 16}
  discriminator: {width: 32}
  ema_decay: 0.995
  generator_optimizer: {lr: 0.001, networks: {y: {lr: 0.003, weight_decay: 1.0}}}
  discriminator_optimizer: {lr: 0.001}
data: {batch_size: 32}
trainer: {max_steps: 3000, val_check_interval: 1000}

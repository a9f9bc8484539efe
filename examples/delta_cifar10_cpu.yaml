# Δ-GAN on CIFAR-10 with 4,000 labels, sized for a CPU: under 45 minutes on two cores.
extends: delta_cifar10.yaml
model:
  generator_x: {width: 24, depth: 0}
  generator_y: {width: 48, depth: 1}
  discriminator: {width: 24, depth: 0}
  ema_decay: 0.99
  generator_optimizer: {lr: 0.001, decay_from: 0.3, networks: {y: {lr: 0.003, weight_decay: 0.3, muon: 2.0}}}
  discriminator_optimizer: {lr: 0.001}
data: {batch_size: 64}
trainer:
  max_steps: 7000
  val_check_interval: 1000
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality
      init_args: {judge_steps: 400}

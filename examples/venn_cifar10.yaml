# Venn GAN on CIFAR-10, sized for a GPU. Choose the sets with --data.case A, B or C.
extends: venn_mnist.yaml
model:
  generator: {width: 64, batch_norm: true}
  discriminator: {width: 64}
  modes: 1  # On natural images, each mode collapses to one image.
  classifier_weight: 0.05
  augment: {flip: true, shift: 0.1}
  penalty: {weight: 0.5, interval: 8}
  ema_decay: 0.999
  generator_optimizer: {lr: 0.0005}
  discriminator_optimizer: {lr: 0.0005}
data: {dataset: cifar10, batch_size: 48}
trainer: {max_steps: 50000, val_check_interval: 2000}

# Δ-GAN on CIFAR-10 with 4,000 labels. Sized for a GPU.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: {name: decoder, width: 64, depth: 1}
    generator_y: {name: residual, width: 128, depth: 2, peaks: true, mirror: true}
    discriminator: {name: conv, width: 64, depth: 1}
    adversarial_y: 0.01
    supervised_y: 1.0
    consistency: 1.0
    label_smoothing: 0.2
    confidence: 0.6
    balance: true
    ramp_steps: 500
    pseudo_pairs: 0.8
    label_augment:
      {flip: true, shift: 0.125, rotate_degrees: 10, zoom: 0.15, colour: 0.6, cutout: 0.4, chance: 0.8}
    augment: {flip: true, shift: 0.1}
    penalty: {weight: 0.5, interval: 16}
    ema_decay: 0.995
    generator_optimizer:
      lr: 0.0005
      schedule: linear
      decay_from: 0.5
      networks: {y: {lr: 0.002, beta1: 0.9, weight_decay: 0.2, muon: 1.0}}
    discriminator_optimizer: {lr: 0.0005, schedule: linear, decay_from: 0.5}
data:
  class_path: gan_zoo.datamodules.LabelledDataModule
  init_args: {dataset: cifar10, paired: 4000, batch_size: 256, val_fraction: 0.05}
trainer:
  max_steps: 50000
  val_check_interval: 5000
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality

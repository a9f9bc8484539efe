# Δ-GAN on MNIST with 100 labels.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: {name: decoder, width: 24}
    generator_y: {name: residual, width: 24, strided: true}
    discriminator: {name: conv, width: 24}
    adversarial_y: 0.01
    supervised_y: 1.0
    consistency: 3.0
    confidence: 0.0
    sharpen_steps: 7000  # Exceeds max_steps, so the teacher's targets stay soft.
    balance: true
    ramp_steps: 500
    pseudo_pairs: 0.95
    label_augment: {shift: 0.1, rotate_degrees: 20, zoom: 0.2, cutout: 0.3, chance: 0.75}
    augment: {shift: 0.04}
    penalty: {weight: 1.0, interval: 16}
    ema_decay: 0.99
    generator_optimizer:
      lr: 0.002
      schedule: linear
      decay_from: 0.5
      networks: {y: {lr: 0.003, beta1: 0.9, weight_decay: 0.05, muon: 1.0}}
    discriminator_optimizer: {lr: 0.002, schedule: linear, decay_from: 0.5}
data:
  class_path: gan_zoo.datamodules.LabelledDataModule
  init_args: {dataset: mnist, paired: 100, batch_size: 48, val_fraction: 0.05}
trainer:
  max_steps: 5000
  val_check_interval: 1000
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality

# The Δ-GAN authors' MNIST-transpose recipe: no auxiliary loss, five discriminator updates per step.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: &network {name: delta_transpose}
    generator_y: *network
    discriminator: *network
    shared_trunk: false
    discriminator_steps: 5
    ema_decay: 0.0
    generator_optimizer: &adam {lr: 0.0001, beta1: 0.5, beta2: 0.999}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.TransposeDataModule
  init_args: {paired: 100, batch_size: 32, val_fraction: 0.02}
trainer:
  max_steps: 50000  # The authors specify no step count.
  val_check_interval: 200
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality
      init_args: {samples: 10000, while_training: true}

# Δ-GAN between digits and their transposes. Set the pairs with --data.paired 100, 1000 or 1.0.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    # MLPs, which do not assume that the two images are spatially aligned.
    generator_x: &generator {name: mlp, width: 512, depth: 1}
    generator_y: *generator
    discriminator: {name: mlp, width: 128, depth: 2}
    supervised_x: 100.0
    supervised_y: 100.0
    cycle_x: 100.0
    cycle_y: 100.0
    penalty: {weight: 1.0, interval: 16}
    ema_decay: 0.99
    generator_optimizer: {lr: 0.001, beta1: 0.8, schedule: linear, decay_from: 0.3}
    discriminator_optimizer: {lr: 0.0005, schedule: linear, decay_from: 0.3}
data:
  class_path: gan_zoo.datamodules.TransposeDataModule
  init_args: {paired: 100, batch_size: 64, val_fraction: 0.02}
trainer:
  max_steps: 2000
  val_check_interval: 1000
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality
      init_args: {samples: 10000, while_training: true}

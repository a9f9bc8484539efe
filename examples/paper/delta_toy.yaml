# The Δ-GAN authors' toy: separate D1 and D2, and three discriminator updates per step.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: &network {name: mlp, width: 512, slope: 0.01}
    generator_y: *network
    discriminator: *network
    shared_trunk: false
    noise_x: 2
    noise_y: 2
    discriminator_steps: 3
    ema_decay: 0.0
    generator_optimizer: &adam {lr: 0.00001, beta1: 0.9, beta2: 0.999}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.BarsDataModule
  init_args: {batch_size: 512, eval_batch_size: 2000}
trainer: {max_steps: 39000, val_check_interval: 3000, precision: 32-true}

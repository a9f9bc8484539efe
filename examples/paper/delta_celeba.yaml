# The Δ-GAN authors' CelebA recipe: residual networks, and only the adversarial losses.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: {name: delta_residual_decoder}
    generator_y: {name: delta_residual_encoder}
    discriminator: {name: delta_paper}
    shared_trunk: false
    noise_x: 100
    estimator: sigmoid
    ema_decay: 0.0
    generator_optimizer: &adam {lr: 0.0001, beta1: 0.5, beta2: 0.999}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.CelebADataModule
  init_args: {paired: 0.1, label_pool: all, batch_size: 64}
trainer: {max_steps: 25430, val_check_interval: 2543}  # Ten epochs of the full training split.

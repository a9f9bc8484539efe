# The Δ-GAN paper's edges2shoes: pix2pix's networks and optimiser, and only the adversarial losses.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: &generator {name: pix2pix}
    generator_y: *generator
    discriminator: {name: patch}
    shared_trunk: false
    ema_decay: 0.0
    generator_optimizer: &adam {lr: 0.0002, beta1: 0.5, beta2: 0.999}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.Edges2ShoesDataModule
  init_args: {paired: 0.1, batch_size: 4, eval_batch_size: 64, val_fraction: 0.01}
trainer:
  max_steps: 185000  # Fifteen epochs. The paper specifies no step count or batch size.
  val_check_interval: 5000
  callbacks:
    - class_path: gan_zoo.callbacks.ImageQuality
      init_args: {extractor: resnet18.a1_in1k}

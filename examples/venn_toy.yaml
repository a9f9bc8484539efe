# Venn GAN on seven Gaussians in three sets. --model.independent true uses one generator per region.
model:
  class_path: gan_zoo.VennGAN
  init_args:
    generator: {name: mlp, width: 64}
    discriminator: {name: mlp, width: 128}
    noise_size: 4
    region_batch_size: 32
    penalty: {weight: 0.01, interval: 4}
    generator_optimizer: {lr: 0.001, schedule: linear, decay_from: 0.5}
    discriminator_optimizer: {lr: 0.002, schedule: linear, decay_from: 0.5}
data:
  class_path: gan_zoo.datamodules.GaussiansDataModule
  init_args: {batch_size: 96, eval_batch_size: 1024}
trainer: {max_steps: 6000, val_check_interval: 2000, log_every_n_steps: 200, precision: 32-true}

# The Venn GAN authors' toy: independent generators, with no classifier, gradient penalty or EMA.
model:
  class_path: gan_zoo.VennGAN
  init_args:
    generator: {name: venn_paper}
    discriminator: {name: venn_paper}
    independent: true
    shared_trunk: false
    classifier_weight: 0.0
    noise_size: 128
    region_batch_size: 64
    ema_decay: 0.0
    generator_optimizer: &adam {lr: 0.0002, beta1: 0.0, beta2: 0.9}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.GaussiansDataModule
  init_args: {batch_size: 64, batch_per_region: true, eval_batch_size: 1024}
trainer: {max_steps: 5000, precision: 32-true}

# The Venn GAN authors' MNIST recipe: separate discriminators, gradient penalty and equal weights.
model:
  class_path: gan_zoo.VennGAN
  init_args:
    generator: {name: venn_paper}
    discriminator: {name: venn_paper}
    shared_trunk: false
    classifier_weight: 0.1
    noise_size: 128
    shared_noise: true
    region_batch_size: 16
    penalty: {weight: 1.0, interval: 1, squared: false}
    ema_decay: 0.999
    generator_optimizer: &adam {lr: 0.0002, beta1: 0.0, beta2: 0.9}
    discriminator_optimizer: *adam
data:
  class_path: gan_zoo.datamodules.LabelledVennDataModule
  init_args: {dataset: mnist, case: B, overlap: equal, batch_size: 16, batch_per_region: true}
trainer:
  max_steps: 20000
  val_check_interval: 2000
  callbacks:
    - class_path: gan_zoo.callbacks.RegionJudge

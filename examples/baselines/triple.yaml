# An overlay for a Δ-GAN config: Triple GAN, which has one discriminator and supervises only Gy.
model:
  class_path: gan_zoo.TripleGAN
  init_args: {supervised_x: 0.0, cycle_x: 0.0, cycle_y: 0.0, variety_x: 0.0, variety_y: 0.0}

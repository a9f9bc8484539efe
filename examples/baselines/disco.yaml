# An overlay for an image-to-image config: DiscoGAN, which uses no pairs.
model:
  class_path: gan_zoo.DiscoGAN
  init_args:
    adversarial_x: 1.0
    adversarial_y: 1.0
    supervised_x: 0.0
    supervised_y: 0.0
    cycle_x: 10.0
    cycle_y: 10.0
    consistency: 0.0
    pseudo_pairs: 0.0
    shared_trunk: true  # Restores the default, since DiscoGAN ignores this option.
    variety_x: 0.0
    variety_y: 0.0

# An overlay for a Δ-GAN config: Triple GAN-s, which has one discriminator and no auxiliary loss.
extends: baselines/triple.yaml
model:
  class_path: gan_zoo.TripleGANs
  init_args:
    adversarial_x: 1.0
    adversarial_y: 1.0
    supervised_y: 0.0
    consistency: 0.0
    synthetic: 0.0
    pseudo_pairs: 0.0
    balance: false
    sharpen_steps: 0
    pseudo_conditions: false

# An overlay for a Δ-GAN config: its networks and augmentation, trained only on the pairs.
extends: baselines/no_adversary.yaml
model: {cycle_x: 0.0, cycle_y: 0.0, consistency: 0.0, balance: false, sharpen_steps: 0}

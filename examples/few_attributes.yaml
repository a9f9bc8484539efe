# An overlay for an attribute config with a few dozen pairs.
extends: few_pairs.yaml
model:
  consistency: 0.0  # A teacher trained on so few pairs lowers accuracy.
  pseudo_conditions: true

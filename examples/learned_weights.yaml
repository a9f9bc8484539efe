# An overlay for a Venn config: estimate the mixture weights of the regions from the data.
model:
  learn_weights: true
  anchor_weight: 0.0
  classifier_weight: 0.1
  augment: {shift: 0.05}
data: {overlap: unknown, batch_size: 36}

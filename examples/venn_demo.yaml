# Venn GAN on two sets of the bundled Fashion-MNIST sample, which share trousers and bags.
extends: venn_mnist.yaml
model:
  learn_weights: true
  anchor_weight: 0.0
  set_classifier: {width: 16}
  region_batch_size: 16
  augment: {shift: 0.05}
  ema_decay: 0.99
data:
  dataset: fashion_sample
  case: [[0, 4, 1, 8], [7, 9, 1, 8]]  # T-shirts and coats; sneakers and boots.
  overlap: unknown
trainer: {max_steps: 1200, val_check_interval: 400, callbacks: []}

# The Δ-GAN authors' COCO recipe: their CelebA networks, with a larger noise vector.
extends: paper/delta_celeba.yaml
model: {noise_x: 128}
data:
  class_path: gan_zoo.datamodules.CocoDataModule
  init_args: {paired: 0.1, label_pool: all, batch_size: 64, val_fraction: 0.02}
trainer: {max_steps: 450000, val_check_interval: 9000, callbacks: []}  # 250 epochs.

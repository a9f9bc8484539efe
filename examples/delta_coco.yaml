# Δ-GAN on COCO's images and 1,000 tags, 10% paired. Sized for the full dataset on a GPU.
extends: delta_celeba.yaml
model:
  generator_x: {width: 64}
  generator_y: {width: 64, depth: 1, features: 512, pool: true, dropout: 0.2}
  discriminator: {width: 64}
  supervised_y: 25.0  # The loss is a mean over 1,000 tags, compared with 40 attributes in CelebA.
  consistency: 5.0
  pseudo_pairs: 0.0  # Few tag probabilities exceed 0.5, so pseudo-labels would be nearly empty.
data:
  class_path: gan_zoo.datamodules.CocoDataModule
  init_args: {paired: 0.1, batch_size: 64, val_fraction: 0.02}
trainer: {callbacks: []}

# Venn GAN on CelebA, sized for a GPU. Choose sets with --data.attribute and --data.case d1 or d3.
extends: venn_cifar10.yaml
model:
  generator: {width: 48}
  discriminator: {width: 48}
  augment: {shift: 0.06}
  penalty: {weight: 1.0}
data:
  class_path: gan_zoo.datamodules.CelebAVennDataModule
  init_args: {attribute: Male, case: d1, batch_size: 48}
trainer: {max_steps: 100000}

# The Δ-GAN authors' CIFAR-10 recipe, with 4,000 labels and no augmentation.
extends: paper/delta_classes.yaml
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: {name: delta_cifar_decoder}
    generator_y: {name: delta_cifar_classifier}
    discriminator: {name: delta_cifar}
    noise_x: 100
    supervised_y: 1.0
    consistency: 100.0
    teacher: second_pass
    ramp_steps: 40000
    synthetic: 0.1
    synthetic_from: 100000
    ema_decay: 0.99
    generator_optimizer:
      {lr: 0.0003, beta1: 0.5, beta2: 0.999, schedule: linear, decay_from: 0.3, networks: {y: {lr: 0.003, beta1: 0.9}}}
    discriminator_optimizer: {lr: 0.0003, beta1: 0.5, beta2: 0.999, schedule: linear, decay_from: 0.3}
data:
  class_path: gan_zoo.datamodules.LabelledDataModule
  init_args: {dataset: cifar10, paired: 4000, batch_size: 100, val_fraction: 0.05}
trainer:
  max_steps: 500000
  val_check_interval: 5000
  callbacks:
    - class_path: gan_zoo.callbacks.InitialiseFromData

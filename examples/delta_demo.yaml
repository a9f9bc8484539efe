# Δ-GAN on a bundled sample of Fashion-MNIST, with 20 labels per class. Two minutes on two cores.
model:
  class_path: gan_zoo.DeltaGAN
  init_args:
    generator_x: {name: decoder, width: 32}
    generator_y: {name: encoder, width: 16, depth: 1, dropout: 0.3}
    discriminator: {name: conv, width: 32}
    adversarial_y: 0.01
    supervised_y: 1.0
    consistency: 1.0
    ramp_steps: 500
    pseudo_pairs: 0.75
    label_augment: {flip: true, shift: 0.07, colour: 0.4, cutout: 0.4}
    augment: {flip: true, shift: 0.04}
    penalty: {weight: 0.5, interval: 16}
    ema_decay: 0.99
    generator_optimizer:
      lr: 0.002
      schedule: linear
      decay_from: 0.5
      networks: {y: {lr: 0.003, beta1: 0.9, weight_decay: 0.1}}
    discriminator_optimizer: {lr: 0.002, schedule: linear, decay_from: 0.5}
data:
  class_path: gan_zoo.datamodules.LabelledDataModule
  init_args: {dataset: fashion_sample, paired: 200, batch_size: 32}
trainer: {max_steps: 1500, val_check_interval: 500}

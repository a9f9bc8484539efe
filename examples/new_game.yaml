# The custom Game of examples/new_game.py on the four bars, selected by its class_path.
model:
  class_path: gan_zoo.examples.new_game.RelativisticGAN
data:
  class_path: gan_zoo.datamodules.BarsDataModule
  init_args: {batch_size: 256}
trainer: {max_steps: 3000, precision: 32-true}

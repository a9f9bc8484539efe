# An overlay for an image-to-label config with a few dozen pairs: much higher weight decay on Gy.
model:
  generator_optimizer: {networks: {y: {weight_decay: 8.0}}}

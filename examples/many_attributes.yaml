# An overlay for an attribute config with thousands of pairs: a deeper Gy, and no teacher.
# max_steps is sized for a CPU. Increase it for a GPU.
model:
  generator_y: {name: residual, width: 32, depth: 1, strided: true, mirror: true, dropout: 0.2}
  consistency: 0.0
  pseudo_pairs: 0.0
  generator_optimizer: {networks: {y: {weight_decay: 0.3, muon: 1.0}}}
trainer: {max_steps: 2000}

# A W&B sweep: `wandb sweep sweep.yml`, then `wandb agent ID`. Any flag of fit can be a parameter.
project: gan-zoo
method: bayes
metric: {name: best/accuracy, goal: maximize}
command: [gan-zoo, fit, --config=delta_demo.yaml, --config=wandb.yaml, "${args}"]
parameters:
  model.consistency: {values: [0.3, 1.0, 3.0]}
  model.confidence: {min: 0.7, max: 0.99}
  model.discriminator_optimizer.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.004}
  model.generator_y.width: {values: [16, 24]}

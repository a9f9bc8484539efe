# An overlay for any config: also log to Weights & Biases. Equivalent to --wandb.project NAME.
wandb: {project: gan-zoo}

"""YAML configs, and the config that a checkpoint embeds."""

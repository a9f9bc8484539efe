"""Adversarial losses, the gradient penalty and auxiliary generator losses."""

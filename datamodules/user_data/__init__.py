"""Datamodules for a user's image directories."""

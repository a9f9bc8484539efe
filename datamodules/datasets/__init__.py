"""Datamodules for the standard and toy data sets."""

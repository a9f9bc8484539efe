"""Columns, batch streams and the base datamodules."""

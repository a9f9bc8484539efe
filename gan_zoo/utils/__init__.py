"""Utilities that import no other `gan_zoo` package."""

"""One training iteration and its parts. Nothing here imports a model."""

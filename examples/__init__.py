"""The bundled configs and example scripts."""

"""The checkpoint format: reading, serialisation, validation and migration."""

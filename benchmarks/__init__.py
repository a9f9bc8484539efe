"""Benchmarks that produce the measurements in docs/. Run them from the repository root."""

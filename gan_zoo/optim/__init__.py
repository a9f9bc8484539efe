"""Optimiser settings, learning-rate schedules and Muon."""

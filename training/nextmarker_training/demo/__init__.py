"""Synthetic data, and the bundled models that are fitted to it."""

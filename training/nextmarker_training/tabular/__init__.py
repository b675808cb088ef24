"""Datasets with one row per person, for the differential and screening models."""

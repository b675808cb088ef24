"""Longitudinal cohorts: loading, validation and export."""

"""Defaults that the CLI shows without importing NumPy or pandas."""

DEMO_SUBJECTS = 612
CLINIC_SUBJECTS = 800

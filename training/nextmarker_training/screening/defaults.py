"""Defaults that the CLI shows without importing XGBoost."""

DEFAULT_TUNING_BUDGET = 24

"""Estimators and prediction metrics for right-censored outcomes with a competing event."""

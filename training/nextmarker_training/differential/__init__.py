"""The differential-diagnosis model: fit, evaluation and report."""

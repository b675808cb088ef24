"""The screening model: fit, evaluation, report and ranking."""

"""Prognosis models: estimation, evaluation and the report."""

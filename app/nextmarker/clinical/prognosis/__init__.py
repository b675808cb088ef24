"""Prognosis models, and the assessment of one patient: request, result and explanation."""

"""Recalibration of a stored prognosis model on a small local cohort."""

"""The differential-diagnosis model, and the diagnosis of one patient."""

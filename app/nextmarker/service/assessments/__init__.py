"""Assessments from a request or a record, their history, and the worklist."""

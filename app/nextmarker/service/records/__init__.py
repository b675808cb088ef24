"""The patient record and its schemas."""

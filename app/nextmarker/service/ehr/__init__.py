"""Use cases that an EHR calls, and the import of its data into the patient record."""

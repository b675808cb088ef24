"""Administration: the audit log, model activation and the cohort export."""

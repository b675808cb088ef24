"""Use cases on patients: registration, visits, export and erasure."""

"""Readers and writers for tables and settings files."""

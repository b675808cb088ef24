"""The schemas of study files."""

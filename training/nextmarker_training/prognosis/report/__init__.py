"""The evaluation report: its words, charts and template."""

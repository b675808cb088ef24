"""Drafting of a study file from a table's headers and values. The loader never uses these heuristics."""

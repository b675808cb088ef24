"""Queries and statements on the tables, with typed rows. The caller owns the transaction."""

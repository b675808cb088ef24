"""Shared by all routes: middleware, authentication, errors, rate limit, logging and metrics."""

"""Use cases on API keys and browser sessions."""

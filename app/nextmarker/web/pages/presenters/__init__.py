"""View models that the templates render."""

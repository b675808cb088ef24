"""Sphinx configuration. `make docs` builds the site offline, and fails on any broken link or anchor."""

project = "nextmarker"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

# Anchors follow GitHub's slugs, so one link works in the repository and on the site.
myst_heading_anchors = 4
highlight_language = "none"
default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True}

html_theme = "furo"
html_title = project
html_show_copyright = False

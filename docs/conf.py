"""Sphinx configuration. `make docs` builds the manual and the API reference into build/docs."""

import nearkin

project = "nearkin"
release = nearkin.__version__
html_show_copyright = False
html_theme = "furo"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["templates"]
templates_path = ["templates"]
default_role = "code"
myst_heading_anchors = 3

autodoc_typehints = "none"  # The docstrings give the types.
numpydoc_show_class_members = False  # The class template documents each member in full.


def skip_sklearn_member(app, object_type, name, member, is_skipped, options):
    """Omit what scikit-learn documents itself, with references that resolve only in its manual."""
    return (getattr(member, "__module__", None) or "").startswith("sklearn") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_sklearn_member)

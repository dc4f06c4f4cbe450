"""Sphinx's settings. From the top of the repository: uv run --all-extras --group docs sphinx-build -W docs site

The pages are plain Markdown, written to be read in the repository too. This file adds what only the site needs.
"""

import re
import shutil
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import linmix

DOCS = Path(__file__).parent

project = "linmix"
release = linmix.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = f"linmix {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False
html_math_renderer = "mathml"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes_action = "D"  # Dashes only: quotation marks stay as Python needs them.
nb_execution_mode = "off"  # The notebooks are stored with their output, and the tests run them.

default_role = "py:obj"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_custom_sections = [("Attributes", "params_style")]  # An entry may describe several names.
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

# Sphinx reads only what is under docs/.
shutil.rmtree(DOCS / "notebooks", ignore_errors=True)
shutil.copytree(DOCS.parent / "notebooks", DOCS / "notebooks", ignore=shutil.ignore_patterns(".*"))


def point_links_at_the_site(app, page, source):
    """The site has its own pages for the notebooks and the changelog."""
    source[0] = source[0].replace("](../notebooks/", "](notebooks/").replace("](../CHANGELOG.md", "](changelog.md")


def add_navigation(app, page, source):
    """Make the sidebar from the links on the pages that list others, so that each list is written once."""
    if page == "index":
        listing = source[0].partition("## All pages")[2]
        sections = [(f":caption: {title}", text) for title, text in re.findall(r"### (.*)\n([^#]*)", listing)]
    elif page in ("api", "methods/README"):
        sections = [("", source[0])]
    else:
        return
    for caption, text in sections:
        entries = "\n".join(f"{title} <{path}>" for title, path in re.findall(r"\[([^]]+)\]\((\w[^)#]*)\)", text))
        source[0] += f"\n```{{toctree}}\n:hidden:\n{caption}\n\n{entries}\n```\n"


def keep_first_line_whole(app, kind, name, member, options, lines):
    """Napoleon takes whatever stands before the first colon of a property's docstring for its type."""
    if kind == "property" and lines:
        lines[0] = f": {lines[0]}"


def write_mathml(writer, formula):
    """Browsers draw MathML themselves, whereas Sphinx's default would fetch MathJax from the network."""
    writer.body.append(tex2mathml(formula.astext(), as_block=isinstance(formula, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    app.connect("autodoc-process-docstring", keep_first_line_whole, priority=0)
    app.connect("source-read", point_links_at_the_site)
    app.connect("source-read", add_navigation)

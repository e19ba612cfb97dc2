"""Sphinx settings. The source folder is the repository's root, so one relative link serves the site and a checkout."""

import inspect
import shutil
from annotationlib import Format, get_annotations
from pathlib import Path

import fusion
from fusion.data import copies

ROOT = Path(__file__).parents[1]
SECTIONS = {
    "Tutorials": ["docs/tutorials/*.md"],
    "Guides": ["docs/guides/*.md"],
    "Reference": ["docs/reference/*.md"],
    "The project": ["docs/*.md", "CONTRIBUTING.md", "CHANGELOG.md"],
}

project, author, release = "galaxy-fusion", "The galaxy-fusion developers", fusion.__version__
project_copyright = f"2027, {author}"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", *(pattern for patterns in SECTIONS.values() for pattern in patterns)]
exclude_patterns = [".*", "build", "*-run"]
myst_heading_anchors = 3
# Typographic quotes and dashes would spoil the options and the cells that the pages quote.
smartquotes = False
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
# The docstrings describe several parameters or attributes in one entry, and their results in a sentence.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style"), "Returns"]
default_role = "literal"
html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False


def navigation(readme):
    """List every page under its section, in the order of the README's tables."""
    for caption, patterns in SECTIONS.items():
        pages = sorted(page.relative_to(ROOT).as_posix() for pattern in patterns for page in ROOT.glob(pattern))
        pages.sort(key=lambda page: readme.rfind(f"]({page})"))
        yield "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"])


def described(name, value):
    kind, options = ("class", "   :members:\n") if inspect.isclass(value) else ("function", "")
    return f"```{{eval-rst}}\n.. auto{kind}:: {name}\n{options}```"


def api():
    """Describe every exported name, and then the classes that the functions return."""
    exported = {}
    for module in (fusion, fusion.morphometry, copies):
        yield f"## {module.__name__}"
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            if callable(value := getattr(module, name)) and value not in exported:
                exported[value] = name
                yield described(f"{module.__name__}.{name}", value)
    yield "## Other results"
    results = {get_annotations(value, format=Format.FORWARDREF).get("return") for value in exported}
    for result in sorted(filter(inspect.isclass, results), key=lambda result: result.__name__):
        if result.__module__.startswith("fusion.") and result not in exported:
            yield described(f"{result.__module__}.{result.__name__}", result)


def extend(app, page, source):
    """Add what only the site can show, which leaves the pages as plain Markdown."""
    if page == root_doc:
        source[0] = "\n\n".join([source[0], *navigation(source[0])])
    elif page == "docs/reference/api":
        source[0] = "\n\n".join([source[0], *api()])


def write_index(app, error):
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", extend)
    app.connect("build-finished", write_index)

"""Text that cites works as ``[@key]`` or ``[@key; @other]``, set for a reader, for LaTeX and for BibTeX."""

import re
from functools import cache
from importlib.resources import files

CITATION = re.compile(r"\[(@\w+(?:; @\w+)*)\]")
LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {mark: f"${mark}$" for mark in "<>|"}
    | {"−": "$-$", "×": r"$\times$", "″": r"$''$", "–": "--", "“": "``", "”": "''", "\n": " "}
)


@cache
def entries() -> dict[str, str]:
    """Return by key the BibTeX entry of every work that can be cited."""
    text = (files("fusion.report") / "references.bib").read_text("utf-8")
    return {found[1]: found[0] for found in re.finditer(r"(?ms)^@\w+\{(\w+),.*?^\}", text)}


def _keys(citation: re.Match[str]) -> list[str]:
    """Return a citation's keys, or none if it is only a user's text that looks like one."""
    keys = re.findall(r"\w+", citation[1])
    return keys if set(keys) <= entries().keys() else []


def _author_and_year(key: str) -> str:
    fields = dict(re.findall(r"(?m)^  (\w+) = \{(.*)\},?$", entries()[key]))
    names = [name.split(",")[0].strip("{}") for name in fields["author"].split(" and ")]
    who = f"{names[0]} et al." if len(names) > 2 else " & ".join(names)
    return f"{who} {fields.get('year', '')}".strip()


def readable(text: str) -> str:
    """Return the text with authors and years."""
    return CITATION.sub(lambda at: f"({'; '.join(map(_author_and_year, _keys(at)))})" if _keys(at) else at[0], text)


def latex(text: str) -> str:
    """Return the text with natbib's citations, and with nothing else that LaTeX would take for a command."""
    return CITATION.sub(lambda at: rf"\citep{{{','.join(_keys(at))}}}" if _keys(at) else at[0], text.translate(LATEX))


def bibtex(text: str, version: str) -> str:
    """Return the entries that the text cites, in its order. ``version`` is that of this package."""
    keys = dict.fromkeys(key for citation in CITATION.finditer(text) for key in _keys(citation))
    return "\n\n".join(entries()[key] for key in keys).replace("VERSION", version)

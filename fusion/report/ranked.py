"""The pages of cutouts that stand beside the table of a search."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.sources.source import Source
from fusion.report import page
from fusion.report.cutouts import cutouts_of

SHOWN, OTHERS_SHOWN = 120, 36
# A source, and by id the lines to stand under some of its galaxies.
type Cards = tuple[Source, Mapping[str, Sequence[str]]]


def _section(title: str, words: str, count: int, *groups: Cards) -> list[dict[str, Any]]:
    """Return a section that shows some of ``count`` galaxies, or nothing if there are none."""
    cards = []
    for source, lines in groups:
        cutouts = cutouts_of(source, lines)
        cards += [([cutouts.get(name)], each) for name, each in lines.items()]
    words += f" Of {count:,}, these are the first {len(cards):,}." if len(cards) < count else ""
    content = [page.text(words), page.gallery(cards)]
    return [{"name": title.lower().replace(" ", "-"), "title": title, "content": content}] if cards else []


def _results(source: Source, table: pd.DataFrame) -> Cards:
    first = table[:SHOWN]
    rows = enumerate(zip(first["id"], first["score"], source.table.loc[first["id"], "label"], strict=True), 1)
    return source, {
        name: [f"{rank}. {name}", f"Score {score:.2f}", *([f"Label: {label}"] if label else [])]
        for rank, (name, score, label) in rows
    }


def _plain(source: Source, ids: Sequence[str] | pd.Index, *remarks: str) -> Cards:
    return source, {name: [name, *remarks] for name in ids[:OTHERS_SHOWN]}


def _write(path: Path, title: str, source: Source, *sections: list[dict[str, Any]]) -> None:
    page.write_page(path, title + " (simulated)" * source.simulated, [each for some in sections for each in some])


def write_similar(path: Path, source: Source, table: pd.DataFrame, like: list[Source], unlike: list[Source]) -> None:
    """Write the page of a table from `fusion.similar`, whose examples are the galaxies of some sources."""
    given = [_plain(each, each.table.index) for each in like]
    given += [_plain(each, each.table.index, "Unlike this") for each in unlike]
    count, copies = sum(len(each.table) for each in like + unlike), table.attrs["copies"]
    _write(
        path,
        "Similar galaxies",
        source,
        _section("Examples", f"{table.attrs['searched']:,} galaxies were compared with these.", count, *given),
        _section("Most alike", "The score runs from −1 to 1.", len(table), _results(source, table)),
        _section("Copies", "These show an example again, so they are left out.", len(copies), _plain(source, copies)),
    )


def write_outliers(path: Path, source: Source, table: pd.DataFrame, artefacts: Mapping[str, str]) -> None:
    """Write the page of a table from `fusion.outliers`, and of the ``artefacts`` with their reasons."""
    odd = "The score is in standard deviations above an ordinary galaxy."
    faulty = "These look like faults of the image. The tests are simple, so look for real objects among them."
    lines = {name: [name, reason] for name, reason in list(artefacts.items())[:OTHERS_SHOWN]}
    _write(
        path,
        "Outliers",
        source,
        _section("Oddest galaxies", odd, len(table), _results(source, table)),
        _section("Artefacts", faulty, len(artefacts), (source, lines)),
    )

"""Sections as plain data, kept in the work folder, and the self-contained page made from them."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from PIL import Image

from fusion.data.arrays import ByteArray
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path, pending, together
from fusion.data.storage.stores import read_json, write_json
from fusion.data.storage.workdir import Workdir

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Item = dict[str, Any]
SECTIONS = ("scores", "uncertainty", "ablation", "sample", "galaxies", "audit", "other-splits", "methods")
# Fewer calibration galaxies than this give no usable temperature, and sets that hold most classes.
FEW_CALIBRATED = 10
THUMBNAIL_SIDE = 168
# As a share of the cutout's side.
LONGEST_BAR = 0.36
ROWS_LISTED = 100


def text(words: str) -> Item:
    """A paragraph."""
    return {"kind": "text", "words": words}


def heading(words: str) -> Item:
    """A heading inside a section."""
    return {"kind": "heading", "words": words}


def banner(level: str, words: str) -> Item:
    """A statement that must not be missed. ``level`` is a verdict."""
    return {"kind": "banner", "level": level, "words": words}


def cautions(counts: Mapping[str, int]) -> Item:
    """How many of each lesser warning a section holds, for one line at the top of the page."""
    return {"kind": "cautions", "counts": {name: int(count) for name, count in counts.items() if count}}


def tiles(values: Iterable[Sequence[str]], level: str = "") -> Item:
    """Headline figures, each a name, a value and remarks. With a ``level`` they are coloured as a `banner` is."""
    return {"kind": "tiles", "tiles": list(values), "level": level}


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = True) -> Item:
    """A table, whose columns after the first are right-aligned if ``numeric``. A cell may be `stacked`."""
    cells = [[cell if isinstance(cell, tuple) else str(cell) for cell in row] for row in rows]
    return {"kind": "table", "columns": columns, "rows": cells, "numeric": numeric}


def _flatten(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(f"{name} {key}".replace("_", " ").removeprefix(" "), inner)
    elif value is not None:
        yield f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}"


def settings_table(steps: Mapping[str, Mapping[str, Any]]) -> Item:
    """A table of each step's settings, however they are nested."""
    rows = [(step, "; ".join(_flatten("", about))) for step, about in steps.items()]
    return table(("Step", "Recorded settings"), [row for row in rows if row[1]], numeric=False)


def listing(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[Item]:
    """A heading with a count over a table of the first rows, or nothing if there are none."""
    return [heading(f"{title} ({len(rows):,})"), table(columns, rows[:ROWS_LISTED], numeric=False)] if rows else []


def figure(name: str, drawn: Figure, caption: str) -> Item:
    """A figure, to be embedded as a PNG and saved as ``name``.pdf."""
    return {"kind": "figure", "name": name, "drawn": drawn, "words": caption}


def attachment(name: str, write: Callable[[Path], object]) -> Item:
    """A file that is saved beside the section's figures, and not shown."""
    return {"kind": "attachment", "name": name, "write": write}


def source_text(name: str, words: str) -> list[Item]:
    """Text to be copied as it stands, which is also saved as the file ``name``."""
    return [{"kind": "source", "words": words}, attachment(name, lambda path: path.write_text(words + "\n", "utf-8"))]


@dataclass(frozen=True)
class Picture:
    """An image in display colours, and the arcseconds in one of its pixels if that is known."""

    rgb: ByteArray
    pxscale: float = math.nan


def _thumbnail(picture: Picture) -> Item:
    """Return a picture as JPEG, with any scale bar's label and its length as a share of the longer side."""
    stream, image = io.BytesIO(), Image.fromarray(picture.rgb)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(stream, "JPEG", quality=88)
    shown = {"jpeg": base64.b64encode(stream.getvalue()).decode()}
    if not 0 < (field := picture.pxscale * max(picture.rgb.shape[:2])) < math.inf:
        return shown
    unit, mark = (60, "′") if LONGEST_BAR * field >= 60 else (1, "″")
    longest = LONGEST_BAR * field / unit
    power = 10.0 ** math.floor(math.log10(longest))
    length = max((step * power for step in (2, 5) if step * power <= longest), default=power)
    return shown | {"bar": f"{length:g}{mark}", "share": length * unit / field}


def gallery(cards: Iterable[tuple[Sequence[Picture | ByteArray | None], Sequence[str]]]) -> Item:
    """Cards of cutouts side by side over lines of text. None stands for a cutout that is not at hand."""

    def shown(images: Sequence[Picture | ByteArray | None]) -> list[Item]:
        return [_thumbnail(each if isinstance(each, Picture) else Picture(each)) for each in images if each is not None]

    return {"kind": "gallery", "cards": [{"pictures": shown(images), "lines": lines} for images, lines in cards]}


def number(value: float | None, sign: str = "") -> str:
    """Write a score to three decimals, or a dash if it is undefined."""
    return "–" if value is None or math.isnan(value) else f"{value:{sign}.3f}"


def interval(scores: Mapping[str, Any], name: str, sign: str = "") -> str:
    """Write the interval that stands beside a score."""
    low, high = scores[f"{name}_interval"]
    return "undefined" if number(low) == "–" else f"{number(low, sign)} to {number(high, sign)}"


def chance(scores: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """Write the chance level that stands beside a score, if it has one."""
    return (f"chance {number(scores[f'{name}_chance'])}",) if f"{name}_chance" in scores else ()


def stacked(scores: Mapping[str, Any], name: str, sign: str = "") -> tuple[str, str]:
    """Return a score and its interval, to stand one above the other."""
    return number(scores[name], sign), interval(scores, name, sign)


def with_chance(scores: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """Return a `stacked` score over any chance level."""
    return *stacked(scores, name), *chance(scores, name)


def with_interval(scores: Mapping[str, Any], name: str, sign: str = "") -> str:
    """Write a score and its interval, against any chance level."""
    return " against ".join(["{} ({})".format(*stacked(scores, name, sign)), *chance(scores, name)])


def shortcut_banner(detail: str) -> Item:
    """The warning that a score may come from something other than the galaxies."""
    return banner("unverifiable", f"Shortcut: {detail}.")


def warnings_for(marks: Mapping[str, Any]) -> list[Item]:
    """Return the banners that go wherever a score is shown."""
    items = []
    if marks["simulated"]:
        items.append(banner("unverifiable", "Simulated galaxies: these figures say nothing about real ones."))
    if marks["leakage"] == "leak":
        items.append(banner("leak", "Leaking: held-out galaxies shaped this model. Do not publish these scores."))
    if marks["leakage"] == "unverifiable":
        items.append(banner("unverifiable", f"Unverifiable: {marks['doubt']}, so leakage cannot be ruled out."))
    if (count := marks.get("calibration", {}).get("galaxies", FEW_CALIBRATED)) < FEW_CALIBRATED:
        words = (
            f"Barely calibrated: only {count} val galaxies were free to calibrate on, so do not rely on confidences."
        )
        items.append(banner("unverifiable", words))
    for name, count in marks.get("scarce", {}).items():
        words = (
            f"Rare class: {f'only {count}' if count else 'none'} of the random galaxies {'are' if count > 1 else 'is'} "
            f"{name!r}, so the scores say {'little' if count else 'nothing'} about how well that class is found. Its "
            "probabilities rank candidates, but are not known to be calibrated."
        )
        items.append(banner("unverifiable", words))
    return items + [shortcut_banner(found["detail"]) for found in marks.get("shortcuts", ())]


def _top(sections: Sequence[Mapping[str, Any]]) -> list[Item]:
    """Return every section's banners once, the audit's first, and a count of the lesser warnings."""
    # An audit of other splits says nothing about this folder's scores, so beside them it is only counted.
    own = [each for each in sections if each["name"] != "other-splits"] or sections
    banners: dict[str, Item] = {}
    for section in sorted(own, key=lambda each: each["name"] != "audit"):
        for place, item in enumerate(section["content"]):
            if item["kind"] == "banner":
                prefix = "Audit. " if section["name"] == "audit" and not place else ""
                banners.setdefault(item["words"], banner(item["level"], prefix + item["words"]))
    counts = [
        f"{name} {count:,}"
        for section in sections
        for item in section["content"]
        for name, count in item.get("counts", {}).items()
    ]
    also = [banner("cautions", f"Also to check: {'; '.join(counts)}.")] if counts else []
    return sorted(banners.values(), key=lambda each: each["level"] != "leak") + also


def stamp_on(drawn: Figure, warning: str) -> None:
    """Write a warning above a figure."""
    drawn.suptitle(warning, color="#D55E00", fontsize="small")


@contextmanager
def any_script() -> Iterator[None]:
    """Let a class name in a script that the font lacks be drawn as boxes. The tables still show it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _render(item: Item, folder: Path, stamp: str) -> Item:
    """Save an item's file. A figure is a PDF that bears any warning, so that it cannot travel without it."""
    if item["kind"] == "attachment":
        item.pop("write")(folder / item["name"])
    if item["kind"] != "figure":
        return item
    drawn, stream = item.pop("drawn"), io.BytesIO()
    # Left on, the layout would cost each of the two files a whole drawing more.
    (arrangement := drawn.get_layout_engine()).execute(drawn)
    drawn.set_layout_engine(None)
    drawn.savefig(stream, format="png", dpi=110, metadata={"Software": None})
    if stamp:
        stamp_on(drawn, stamp)
        arrangement.execute(drawn)
    drawn.savefig(folder / f"{item['name']}.pdf", metadata={"CreationDate": None})
    return {**item, "png": base64.b64encode(stream.getvalue()).decode()}


def write_sections(
    folder: Workdir,
    sections: Mapping[str, tuple[str, Iterable[Item]]],
    marks: Mapping[str, Any] | None = None,
    title: str = "Galaxy morphology report",
    order: Sequence[str] = SECTIONS,
) -> None:
    """Store sections, each a title and its items, and write ``report.html`` from those of ``order`` that are there."""
    stamp = ", ".join(dict.fromkeys(each["words"].split(":")[0] for each in warnings_for(marks))) if marks else ""
    figures = folder / layout.FIGURES
    with together():
        for name, (words, items) in sections.items():
            with atomic_path(figures / name) as written, any_script():
                written.mkdir()
                content = [_render(item, written, stamp) for item in items]
                write_json({"name": name, "title": words, "content": content}, written / layout.SECTION_RECORD)
        records = [pending(figures / name) / layout.SECTION_RECORD for name in order]
        stored = [read_json(path) for path in records if path.exists()]
        write_page(folder / layout.REPORT, title, stored)


def write_page(path: Path, title: str, sections: Sequence[Mapping[str, Any]]) -> None:
    """Write a self-contained page of sections, each with a ``name``, a ``title`` and items as its ``content``."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fusion.report", "."), autoescape=True, trim_blocks=True
    )
    html = environment.get_template("report.html").render(title=title, top=_top(sections), sections=sections)
    with atomic_path(path) as partial:
        partial.write_text(html, encoding="utf-8")

"""A colour and a marker for each class, so that readers with any colour vision can tell them apart."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import cycle, product

import cv2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fusion.data.arrays import FloatArray

# Okabe and Ito's palette, less its yellow.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000")
MARKERS = "os^DvPX*<>"
UNLABELLED = ("0.7", ".")
PALEST, PANELS_ACROSS = 78, 5
MAX_POINTS = 6000
MAX_LEGEND_ENTRIES = 40
LEGEND_ROWS = 20

Styles = Mapping[str, tuple[str, str]]


def class_styles(labels: Iterable[str]) -> Styles:
    """Return the colour and marker of each distinct label but the empty one."""
    names = sorted(set(labels) - {""})
    return dict(zip(names, zip(palette(len(names)), cycle(MARKERS)), strict=True))


def _lab(rgb: FloatArray) -> FloatArray:
    """Return sRGB colours from 0 to 1 in CIELAB, where distance is how different they look."""
    return np.asarray(cv2.cvtColor(rgb[None].astype(np.float32), cv2.COLOR_RGB2Lab)[0])


@cache
def palette(count: int) -> tuple[str, ...]:
    """Return so many different colours: `COLOURS`, and then each the farthest from all that come before it."""
    levels = np.linspace(0, 255, max(18, math.ceil((4 * count) ** (1 / 3)))).round() / 255
    offered = np.array(list(product(levels, repeat=3)))
    # A pale colour is lost on white paper.
    offered = offered[_lab(offered)[:, 0] < PALEST]
    seen, chosen = _lab(offered), list(COLOURS[:count])
    taken = _lab(to_rgba_array([*COLOURS, UNLABELLED[0]])[:, :3])
    distance = np.linalg.norm(seen[:, None] - taken, axis=2).min(axis=1)
    while len(chosen) < count:
        best = distance.argmax()
        chosen.append(to_hex(offered[best]).upper())
        distance = np.minimum(distance, np.linalg.norm(seen - seen[best], axis=1))
    return tuple(chosen)


def class_panels(names: Sequence[str]) -> tuple[Figure, dict[str, Axes]]:
    """Return a figure with a titled panel for each class, and room below for a legend."""
    rows = math.ceil(len(names) / max(PANELS_ACROSS, math.isqrt(len(names))))
    across = math.ceil(len(names) / rows)
    figure = Figure(figsize=(max(8, 2.3 * across), 0.6 + 2.3 * rows), layout="constrained")
    panels = {name: figure.add_subplot(rows, across, place + 1) for place, name in enumerate(names)}
    for name, axes in panels.items():
        axes.set_title(short(name), fontsize=9.5, parse_math=False)
        axes.tick_params(labelsize="small")
    return figure, panels


def short(name: str) -> str:
    """Cut a class name to the length that a figure has room for."""
    return name if len(name) <= 28 else f"{name[:27]}…"


def scatter_classes(axes: Axes, points: pd.DataFrame, styles: Styles, alpha: float) -> None:
    """Draw a table of x, y and label, or a fixed sample of it if it is long."""
    points = points.set_axis(["x", "y", "label"], axis=1).dropna()
    for name, rows in points.sample(min(len(points), MAX_POINTS), random_state=0).groupby("label"):
        colour, marker = styles.get(str(name), UNLABELLED)
        axes.scatter(rows["x"], rows["y"], s=14, c=colour, marker=marker, alpha=alpha, linewidths=0)


def add_legend(figure: Figure, styles: Styles, title: str) -> None:
    """Name the classes beside a figure."""
    shown = list(styles.items())[:MAX_LEGEND_ENTRIES]
    if not shown:
        return
    handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for _, (colour, marker) in shown]
    more = f" (first {len(shown)} of {len(styles)})" if len(shown) < len(styles) else ""
    legend = figure.legend(
        handles,
        ["-"] * len(shown),
        loc="outside right upper",
        title=title + more,
        ncols=math.ceil(len(shown) / LEGEND_ROWS),
        fontsize="small",
        frameon=False,
    )
    # Set afterwards, because a legend drops names that start with an underscore and parses dollar signs.
    for text, (name, _) in zip(legend.get_texts(), shown, strict=True):
        text.set(text=short(name), parse_math=False)

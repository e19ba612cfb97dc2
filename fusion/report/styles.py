"""A colour and a marker for each class, which readers with any colour vision can tell apart."""

import math
from collections.abc import Iterable, Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# Okabe and Ito's palette, less its yellow. Seven colours and ten markers repeat only after seventy classes.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000")
MARKERS = "os^DvPX*<>"
UNLABELLED = ("0.7", ".")
MAX_POINTS = 6000
MAX_LEGEND_ENTRIES = 40
LEGEND_ROWS = 20

Styles = Mapping[str, tuple[str, str]]


def class_styles(labels: Iterable[str]) -> Styles:
    """Return the colour and marker of each distinct label but the empty one."""
    names = sorted(set(labels) - {""})
    return {name: (COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]) for k, name in enumerate(names)}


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

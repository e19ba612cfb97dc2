"""The Gini–M20 and concentration–asymmetry planes, by class."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

MARKERS = "osD^vP*X"
MAX_POINTS = 6000
MAX_LEGEND_ENTRIES = 40
LEGEND_ROWS = 20
PLANES = (("m20", "gini", "M20", "Gini"), ("asymmetry", "concentration", "Asymmetry", "Concentration"))


def plot_planes(table: pd.DataFrame, labels: pd.Series) -> Figure:
    """Plot galaxies as dots and each class's median as a large marker with bars across its quartiles.

    ``table`` is the morphometry table and ``labels`` holds class names by id. Galaxies with no label are grey.
    """
    table = table.set_index("id") if "id" in table else table
    names = labels.astype(object).reindex(table.index).fillna("").astype(str)
    classes = sorted(set(names) - {""})
    styles = {name: (colormaps["tab10"](k % 10), MARKERS[k // 10 % len(MARKERS)]) for k, name in enumerate(classes)}
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    planes = figure.subplots(1, 2)
    for axes, (x, y, x_title, y_title) in zip(planes, PLANES, strict=True):
        points = table[[x, y]].assign(name=names).dropna()
        dots = points.sample(min(len(points), MAX_POINTS), random_state=0)
        colours = [styles[name][0] if name else "0.5" for name in dots["name"]]
        axes.scatter(dots[x], dots[y], s=7, c=colours or None, alpha=0.4, linewidths=0, rasterized=True)
        for name, group in points[points["name"] != ""].groupby("name"):
            (x1, x2, x3), (y1, y2, y3) = (group[column].quantile([0.25, 0.5, 0.75]) for column in (x, y))
            colour, marker = styles[str(name)]
            axes.plot([x1, x3, np.nan, x2, x2], [y2, y2, np.nan, y1, y3], color=colour, linewidth=1.3)
            axes.plot(x2, y2, marker, color=colour, markersize=8, markeredgecolor="black", zorder=3)
        axes.set(xlabel=x_title, ylabel=y_title, xlim=_limits(points[x]), ylim=_limits(points[y]))
        axes.set_title(f"{len(points):,} galaxies", fontsize="medium")
    planes[0].invert_xaxis()
    if "pixel_kind" in table and table["pixel_kind"].isin(["linear", "inverted"]).any():
        _draw_dividers(planes[0])
    _add_legend(figure, styles)
    return figure


def _limits(values: pd.Series) -> tuple[float, float]:
    """Span the values, but for the rare outliers that would squeeze the rest into a corner."""
    if values.empty:
        return 0.0, 1.0
    low, high = values.quantile(0.002, "lower"), values.quantile(0.998, "higher")
    margin = 0.06 * (high - low) or 0.1
    return low - margin, high + margin


def _draw_dividers(axes: Axes) -> None:
    """Draw where the merger and bulge statistics are zero, which holds for linear flux only."""
    axes.plot([-4, 0], [0.89, 0.33], "k--", linewidth=0.8, label="mergers above")
    axes.plot([-4, -1.68], [0.24, 0.565], "k:", linewidth=0.8, label="bulges above")
    axes.legend(loc="lower right", fontsize="small", frameon=False)


def _add_legend(figure: Figure, styles: Mapping[str, tuple[ColorType, str]]) -> None:
    shown = list(styles.items())[:MAX_LEGEND_ENTRIES]
    if not shown:
        return
    handles = [Line2D([], [], color=colour, marker=marker, markeredgecolor="black") for _, (colour, marker) in shown]
    more = f" (first {len(shown)} of {len(styles)})" if len(shown) < len(styles) else ""
    legend = figure.legend(
        handles,
        ["-"] * len(shown),
        loc="outside right upper",
        title=f"Median and quartiles{more}",
        ncols=math.ceil(len(shown) / LEGEND_ROWS),
        fontsize="small",
        frameon=False,
    )
    # Set afterwards, because a legend drops names that start with an underscore and parses dollar signs.
    for text, (name, _) in zip(legend.get_texts(), shown, strict=True):
        text.set(text=name if len(name) <= 28 else f"{name[:27]}…", parse_math=False)

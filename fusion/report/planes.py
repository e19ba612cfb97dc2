"""A table's columns against each other, by class."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusion.model.modalities.registry import Plane
from fusion.report.styles import add_legend, class_styles, scatter_classes


def plot_planes(table: pd.DataFrame, labels: pd.Series, planes: Sequence[Plane]) -> Figure:
    """Plot galaxies as dots and each class's median as a large marker with bars across its quartiles.

    ``table`` and the class names in ``labels`` are indexed by id. Galaxies with no label are grey.
    """
    names = labels.astype(object).reindex(table.index).fillna("").astype(str)
    styles = class_styles(names)
    places = names.map({name: -place for place, name in enumerate(styles)})
    rows = places + np.random.default_rng(0).uniform(-0.3, 0.3, len(names))
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    for axes, plane in zip(figure.subplots(1, len(planes), squeeze=False)[0], planes, strict=True):
        x, x_title = plane.x
        points = pd.DataFrame({"x": table[x], "y": table[plane.y[0]] if plane.y else rows, "name": names}).dropna()
        scatter_classes(axes, points, styles, alpha=0.3)
        for name, group in points[points["name"] != ""].groupby("name"):
            (x1, x2, x3), (y1, y2, y3) = (group[column].quantile([0.25, 0.5, 0.75]) for column in "xy")
            colour, marker = styles[str(name)]
            axes.plot([x1, x3, np.nan, x2, x2], [y2, y2, np.nan, y1, y3], color=colour, linewidth=1.3)
            axes.plot(x2, y2, marker, color=colour, markersize=8, markeredgecolor="black", zorder=3)
        axes.set_xlabel(x_title, parse_math=False)
        axes.set(xlim=_limits(points["x"]), ylim=_limits(points["y"]))
        axes.set(**{"ylabel": plane.y[1]} if plane.y else {"ylabel": "Label, in the legend's order", "yticks": []})
        axes.set_title(f"{len(points):,} galaxies", fontsize="medium")
        axes.xaxis.set_inverted(plane.reverse_x)
        for (title, line), style in zip(plane.lines.items(), cycle(("--", ":")), strict=False):
            axes.plot(*line, f"k{style}", linewidth=0.8, label=title)
        if plane.lines:
            axes.legend(loc="lower right", fontsize="small", frameon=False)
    add_legend(figure, styles, "Median and quartiles")
    return figure


def _limits(values: pd.Series) -> tuple[float, float]:
    """Span the values, but for the rare outliers that would squeeze the rest into a corner."""
    if values.empty:
        return 0.0, 1.0
    low, high = values.quantile(0.002, "lower"), values.quantile(0.998, "higher")
    margin = 0.06 * (high - low) or 0.1
    return low - margin, high + margin

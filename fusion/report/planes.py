"""The Gini–M20 and concentration–asymmetry planes, by class."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fusion.report.styles import add_legend, class_styles, scatter_classes

PLANES = (("m20", "gini", "M20", "Gini"), ("asymmetry", "concentration", "Asymmetry", "Concentration"))


def plot_planes(table: pd.DataFrame, labels: pd.Series) -> Figure:
    """Plot galaxies as dots and each class's median as a large marker with bars across its quartiles.

    ``table`` is the morphometry table and ``labels`` holds class names by id. Galaxies with no label are grey.
    """
    table = table.set_index("id") if "id" in table else table
    names = labels.astype(object).reindex(table.index).fillna("").astype(str)
    styles = class_styles(names)
    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    planes = figure.subplots(1, 2)
    for axes, (x, y, x_title, y_title) in zip(planes, PLANES, strict=True):
        points = table[[x, y]].assign(name=names).dropna()
        scatter_classes(axes, points, styles, alpha=0.3)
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
    add_legend(figure, styles, "Median and quartiles")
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

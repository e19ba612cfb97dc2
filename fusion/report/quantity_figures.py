"""The report's figures for votes and numbers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusion.model.quantities import Quantities
from fusion.report.figures import AXIS_NAMES, BLUE, GREY, ORANGE
from fusion.report.styles import MAX_POINTS

PANELS_IN_ROW, GALAXIES_IN_BIN, MOST_BINS = 4, 15, 10


def agreement(table: pd.DataFrame, target: Quantities, names: Sequence[str], logarithmic: bool) -> Figure:
    """Draw observed against predicted values, and in bins of the latter their mean and the intervals' mean ends."""
    columns = min(len(names), PANELS_IN_ROW)
    side, rows = 5.2 if columns == 1 else 2.9, math.ceil(len(names) / columns)
    figure = Figure(figsize=(side * columns, side * rows), layout="constrained")
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, place)
        points = table[[target.observed_column(name), *target.columns(name)]].dropna()
        points = points.set_axis(["observed", "estimate", "low", "high"], axis=1)
        shown = points.sample(min(len(points), MAX_POINTS // columns), random_state=0)
        alpha = float(np.clip(12 / (len(shown) + 1) ** 0.5, 0.15, 0.7))
        axes.scatter(shown["estimate"], shown["observed"], s=9, color=BLUE, alpha=alpha, linewidths=0)
        bins = np.clip(len(points) // GALAXIES_IN_BIN, 1, MOST_BINS)
        means = points.groupby((points["estimate"].rank(method="first") - 1) * bins // max(len(points), 1)).mean()
        axes.plot(means["estimate"], means["observed"], "o-", color="black", markersize=3, linewidth=1)
        axes.plot(means["estimate"], means[["low", "high"]], color=ORANGE, linewidth=1.2)
        ends = np.repeat([[points["observed"].min()], [points["observed"].max()]], 2, axis=1)
        axes.plot(*ends.T, "--", color=GREY, linewidth=1)
        scale = "log" if logarithmic else "linear"
        axes.set(xlabel="Predicted", ylabel="Observed", xscale=scale, yscale=scale)
        axes.set_title(name, fontsize="medium", parse_math=False)
    return figure


def trends(against: Mapping[str, Sequence[Mapping[str, Any]]], coverage: float) -> Figure:
    """Draw the RMSE and the coverage in quartiles of each quantity."""
    figure = Figure(figsize=(0.6 + 3.5 * len(against), 4.4), layout="constrained")
    panels = figure.subplots(2, len(against), sharex="col", sharey="row", squeeze=False)
    for column, (name, bins) in zip(panels.T, against.items(), strict=True):
        medians = [each["median"] for each in bins]
        for axes, score, colour in zip(column, ("rmse", "coverage"), (BLUE, ORANGE), strict=True):
            low, high = np.transpose([each[f"{score}_interval"] for each in bins])
            axes.fill_between(medians, low, high, color=colour, alpha=0.18, linewidth=0)
            axes.plot(medians, [each[score] for each in bins], "o-", color=colour)
        column[1].axhline(coverage, linestyle="--", color=GREY)
        column[1].set_xlabel(AXIS_NAMES[name])
    panels[0, 0].set(ylabel="RMSE", ylim=(0, None))
    panels[1, 0].set_ylabel("Coverage")
    return figure

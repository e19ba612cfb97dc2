"""The plot of class fractions."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fusion.data.errors import FusionError
from fusion.data.storage.atomic import atomic_path, require_replaceable
from fusion.report.page import any_script, stamp_on
from fusion.report.styles import class_panels, class_styles, short
from fusion.uncertainty.bins import ALL

PLOT_FORMATS = (".png", ".pdf", ".svg")
COUNTED: dict[str, Any] = {"marker": "x", "color": "0.45", "linestyle": "", "label": "Counted, with no correction"}
CORRECTED = "Corrected, with its 95% interval"
SLANTED = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
MOST_TICKS = 16


def check_plot(path: Path) -> Path:
    """Refuse, before any work is done, a plot of no known format or in the place of a user's file."""
    if path.suffix.lower() not in PLOT_FORMATS:
        raise FusionError(f"{path}: cannot tell the plot's format. End the name with {', '.join(PLOT_FORMATS)}.")
    try:
        require_replaceable(path)
    except FusionError as error:
        raise FusionError(f"{error} --plot FILE names the plot.") from error
    return path


def write_plot(table: pd.DataFrame, path: Path) -> None:
    """Draw what `fusion.fractions` returned, bearing any cautions so that it cannot travel without them."""
    figure = _by_bin(table, table.attrs["by"]) if table.attrs["by"] else _overall(table)
    if caution := table["caution"].iloc[-1]:
        stamp_on(figure, f"Caution: {caution}")
    with atomic_path(path) as partial, any_script():
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def _overall(table: pd.DataFrame) -> Figure:
    figure, styles = Figure(figsize=(7.5, 1.5 + 0.34 * len(table)), layout="constrained"), class_styles(table["class"])
    axes, places = figure.subplots(), np.arange(len(table))
    colours = [styles[name][0] for name in table["class"]]
    axes.hlines(places, table["low"], table["high"], colors=colours, linewidth=2)
    axes.scatter(table["fraction"], places, c=colours, zorder=3, clip_on=False, label=CORRECTED)
    axes.plot(table["counted"], places + 0.25, clip_on=False, **COUNTED)
    axes.set_yticks(places, [short(name) for name in table["class"]], parse_math=False)
    axes.set(
        xlabel=f"Fraction of {table['galaxies'].iloc[0]:,} galaxies", xlim=(0, None), ylim=(len(table) - 0.4, -0.6)
    )
    axes.grid(axis="x", color="#e3e7ee")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _by_bin(table: pd.DataFrame, column: str) -> Figure:
    figure, panels = class_panels(table["class"].unique())
    styles = class_styles(table["class"])
    for name, rows in table.groupby("class", sort=False):
        axes, whole, bins = panels[str(name)], rows[rows["bin"] == ALL].iloc[0], rows[rows["bin"] != ALL]
        axes.axhspan(whole["low"], whole["high"], color="0.92", label="All galaxies")
        if "bin_start" in table:
            bins = bins.dropna(subset=column)
            places = bins[column].to_numpy(float)
            ends = (bins[end].where(np.isfinite(bins[end]), bins[column]) for end in ("bin_start", "bin_end"))
            axes.hlines(bins["fraction"], *ends, color=styles[str(name)][0], linewidth=0.7)
        else:
            places = _named_places(axes, bins["bin"])
        axes.vlines(places, bins["low"], bins["high"], color=styles[str(name)][0], linewidth=2)
        axes.plot(places, bins["fraction"], "o", color=styles[str(name)][0], clip_on=False, label=CORRECTED)
        axes.plot(places, bins["counted"], **COUNTED)
        axes.set_ylim(0, min(1, axes.get_ylim()[1]))
        unit = table.attrs["units"].get(column)
        axes.set_xlabel(f"{column} ({unit})" if unit else column, parse_math=False)
    figure.supylabel("Fraction of the bin's galaxies", fontsize="medium")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _named_places(axes: Axes, names: pd.Series) -> np.ndarray:
    places, step = np.arange(len(names)), math.ceil(len(names) / MOST_TICKS)
    shown = [short(name) for name in names[::step]]
    slanted: dict[str, Any] = SLANTED if len("".join(shown)) > 20 else {}
    axes.set_xticks(places[::step], shown, parse_math=False, fontsize="small", **slanted)
    axes.set_xlim(-0.5, len(names) - 0.5)
    return places

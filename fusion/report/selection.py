"""The report's purity and completeness against a threshold."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fusion.data.tables.writing import write_table
from fusion.report import page
from fusion.report.figures import BLUE, ORANGE
from fusion.report.styles import class_panels
from fusion.uncertainty.selection import purity_and_completeness

NAME = "purity-completeness"
TABULATED, MOST_PANELS = (0.3, 0.5, 0.7, 0.9), 30
SCORES = {"purity": (BLUE, "-"), "completeness": (ORANGE, "--")}


def selection_items(table: pd.DataFrame, classes: Sequence[str]) -> Iterator[page.Item]:
    """Yield each class's purity and completeness as curves, as a table at a few thresholds, and as a file."""
    curves = purity_and_completeness(table, classes)
    yield page.heading("Purity and completeness")
    yield page.text(
        "Select the galaxies whose probability of a class reaches a threshold. The purity is the share of them that "
        "have its label, and the completeness is the share of all with that label that are selected. Both are measured "
        "on the held-out galaxies. In a survey where the class is rarer than here, the purity will be lower. Every "
        f"threshold is in figures/scores/{NAME}.csv."
    )
    yield page.attachment(f"{NAME}.csv", partial(write_table, curves))
    drawn = table["label"].value_counts().index[:MOST_PANELS]
    which = f" These are the {len(drawn)} commonest classes." * (len(classes) > MOST_PANELS)
    yield page.figure(NAME, _curves(curves[curves["class"].isin(drawn)]), f"Bands are 95% intervals.{which}")
    chosen, counts = curves[curves["threshold"].isin(TABULATED)], table["label"].value_counts()
    rows = [
        (name, counts.get(name, 0), *(_cell(row, score) for _, row in each.iterrows() for score in SCORES))
        for name, each in chosen.groupby("class", sort=False)
    ]
    titles = [f"{score.capitalize()}, p\xa0≥\xa0{threshold}" for threshold in TABULATED for score in SCORES]
    yield page.table(("Class", "Galaxies", *titles), rows)


def _cell(row: pd.Series, score: str) -> tuple[str, str]:
    return page.stacked({score: row[score], f"{score}_interval": row[[f"{score}_low", f"{score}_high"]]}, score)


def _curves(curves: pd.DataFrame) -> Figure:
    figure, panels = class_panels(curves["class"].unique())
    for name, rows in curves.groupby("class"):
        axes = panels[str(name)]
        for score, (colour, line) in SCORES.items():
            ends = rows[f"{score}_low"], rows[f"{score}_high"]
            axes.fill_between(rows["threshold"], *ends, color=colour, alpha=0.18, linewidth=0)
            axes.plot(rows["threshold"], rows[score], line, color=colour, label=score.capitalize())
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1), xlabel="Threshold")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure

"""The report's sections on a model of votes or of a number."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.storage import layout
from fusion.data.storage.stores import read_json
from fusion.data.storage.workdir import Workdir
from fusion.model.job import Job
from fusion.model.quantities import Quantities
from fusion.model.saved import SavedModel
from fusion.model.targets import target_of
from fusion.report import figures, page, quantity_figures
from fusion.report.adaptation import adaptation_items
from fusion.report.cutouts import cutouts_of
from fusion.report.galaxies import GALLERY, RANKS_SHOWN, sample_items
from fusion.report.methods import method_items
from fusion.report.results import shortcut_tile

MOST_PANELS = 12
COLUMNS = ("Galaxies", "RMSE", "Mean error", "Coverage", "Mean width")


def _written(value: float | None, sign: str = "") -> str:
    return "–" if value is None or np.isnan(value) else f"{value:{sign}#.3g}".removesuffix(".")


def figures_of(scores: Mapping[str, Any], name: str, sign: str = "") -> tuple[str, ...]:
    """Write a score in the target's own unit, its interval and any chance level, each to three figures."""
    low, high = (_written(end, sign) for end in scores[f"{name}_interval"])
    chance = [f"chance {_written(scores[f'{name}_chance'])}"] if f"{name}_chance" in scores else []
    return _written(scores[name], sign), "undefined" if low == "–" else f"{low} to {high}", *chance


def write_quantity_sections(
    job: Job, model: SavedModel, table: pd.DataFrame, ranked: pd.DataFrame, summary: Mapping[str, Any]
) -> None:
    """Write the sections that follow from the held-out galaxies' estimates and intervals."""
    metrics, target = read_json(job.folder.require(layout.METRICS, "train")), target_of(model.record)
    assert isinstance(target, Quantities)
    ranges = page.text(f"The labels here, and in the audit, are ranges of the observed {target.names[0]}.")
    sections = {
        "scores": ("Scores", _scores(job, target, metrics, table, summary)),
        "uncertainty": ("Uncertainty", _uncertainty(summary)),
        "sample": ("The sample", [ranges, *sample_items(job)]),
        "galaxies": ("Galaxies to look at", _galaxies(job, target, table, ranked, summary["label_next"])),
        "methods": ("Methods", method_items(job, model, summary)),
    }
    page.write_sections(job.folder, sections, metrics)


def _scores(
    job: Job, target: Quantities, metrics: Mapping[str, Any], table: pd.DataFrame, summary: Mapping[str, Any]
) -> Iterator[page.Item]:
    yield from page.warnings_for(metrics)
    yield from adaptation_items(metrics)
    yield page.cautions({"labelled galaxies left out": len(metrics["left_out"])})
    held_out = f"out of fold, in {metrics['folds']} folds" if metrics["folds"] else "in the test set"
    each, first = summary["quantities"], target.names[0]
    yield page.text(
        f"{len(table):,} galaxies of {job.sample.source.path.name}, {held_out}, with {metrics['learned_from']}. The "
        f"net reads {', '.join(metrics['modalities'])}. Ranges are 95% intervals. Chance is the score of giving every "
        "galaxy the mean of the training set."
    )
    headlines = {first: each[first]} | ({f"all {len(each)} answers": summary} if len(each) > 1 else {})
    tiles = [(f"RMSE of {name}", *figures_of(scores, "rmse")) for name, scores in headlines.items()]
    tiles.append((f"{summary['coverage_asked']:.0%} intervals cover", *page.stacked(summary, "coverage")))
    yield page.tiles([*tiles, ("Leakage", metrics["leakage"], "checked before training")])
    if shortcuts := metrics["shortcuts"]:
        yield page.tiles(map(shortcut_tile, shortcuts), "unverifiable")
    shown = [name for name in target.leading if each[name]["galaxies"]][:MOST_PANELS]
    yield page.figure(
        "agreement",
        quantity_figures.agreement(table, target, shown, metrics.get("number", {}).get("logarithm", False)),
        "Each dot is a held-out galaxy. In bins of the prediction, the black line is the mean observed value, which "
        "should follow the diagonal, and the orange lines are the mean ends of the intervals.",
    )
    if len(each) > 1:
        yield page.text(
            "Fractions are within their question, and are scored on the galaxies for which anyone was asked it. In the "
            "RMSE and the mean error, a galaxy counts by the share of its volunteers who were asked."
        )
        yield _by_group("Answer", each)
    if exposure := metrics.get("by_exposure"):
        rows = [(role, scores["galaxies"], figures_of(scores, "rmse")) for role, scores in exposure.items()]
        yield page.table(("Held-out galaxies, by their part in the backbone", "Number", "RMSE"), rows)


def _by_group(title: str, groups: Mapping[str, Mapping[str, Any]]) -> page.Item:
    rows = [
        (
            name,
            scores["galaxies"],
            figures_of(scores, "rmse"),
            _written(scores["bias"], "+"),
            page.stacked(scores, "coverage"),
            _written(scores["width"]),
        )
        for name, scores in groups.items()
    ]
    return page.table((title, *COLUMNS), rows)


def _uncertainty(summary: Mapping[str, Any]) -> Iterator[page.Item]:
    calibration = summary["calibration"]
    yield page.text(
        f"An interval's width follows the net's own estimate of the scatter and {summary['passes']} passes of MC "
        f"dropout. It was scaled on {calibration['galaxies']:,} other galaxies ({calibration['method']}), so that "
        f"{summary['coverage_asked']:.0%} of intervals hold the observed value. Flagged as unlike the training set, "
        f"and given the widest interval: {summary['unlike_training']:,}."
    )
    yield page.cautions({"galaxies unlike the training set": summary["unlike_training"]})
    yield _by_group("Modalities", {"All": summary, **summary["modalities"]})
    if against := {name: bins for name, bins in summary["against"].items() if bins}:
        yield page.heading(f"Against {', '.join(against)}")
        drawn = quantity_figures.trends(against, summary["coverage_asked"])
        yield page.figure("trends", drawn, "Quartiles at their medians, with 95% intervals.")
        quartiles = {f"{name} {each['low']:.3g}–{each['high']:.3g}": each for name in against for each in against[name]}
        yield _by_group("Quartile", quartiles)


def _galaxies(
    job: Job, target: Quantities, table: pd.DataFrame, ranked: pd.DataFrame, ranked_in: str
) -> Iterator[page.Item]:
    name = target.names[0]
    known = table[["id", target.observed_column(name), *target.headline]].dropna()
    known = known.set_axis(["id", "observed", "estimate", "low", "high"], axis=1).sort_values("estimate")
    known["beyond"] = np.maximum(known["low"] - known["observed"], known["observed"] - known["high"])
    picks = {
        f"From the lowest predicted {name} to the highest": known.iloc[
            np.unique(np.linspace(0, len(known) - 1, min(GALLERY, len(known))).round().astype(int))
        ],
        "Furthest outside their intervals": known[known["beyond"] > 0].nlargest(GALLERY, "beyond"),
    }
    cutouts = cutouts_of(job.sample.source, pd.concat(picks.values())["id"])
    for title, rows in picks.items():
        yield page.heading(title)
        cards = [
            ([cutouts.get(galaxy)], [galaxy, f"Observed: {_written(seen)}", f"Model: {_with_ends(*answer)}"])
            for galaxy, seen, *answer, _ in rows.to_numpy()
        ]
        yield page.gallery(cards) if cards else page.text("None.")
    yield page.heading("Which galaxies to label next")
    which = (
        "All galaxies are known, so these are held-out ones"
        if ranked["id"].isin(table["id"]).any()
        else "Unlabelled galaxies"
    )
    yield page.text(f"{which}, ranked by what they would teach. All {len(ranked):,} are in {ranked_in}.")
    shown = ranked[["rank", "id", "mutual_information", *target.headline]][:RANKS_SHOWN].to_numpy()
    cells = [(rank, galaxy, _with_ends(*answer), f"{nats:.3f}") for rank, galaxy, nats, *answer in shown]
    yield page.table(("Rank", "Galaxy", name, "Mutual information"), cells, numeric=False)


def _with_ends(*answer: float) -> str:
    return "{} ({} to {})".format(*map(_written, answer))


def write_error_ablation(folder: Workdir, result: Mapping[str, Any]) -> None:
    """Write the ablation's conclusions, each variant's RMSE, and the gain for each answer."""
    variants, gain = result["variants"], f"Less RMSE than {result['reference']}"
    caption = f"{result['design']} Bars are 95% intervals over galaxies; the dashed line is chance."
    rows = [(name, figures_of(scores, "rmse"), figures_of(scores, "gain", "+")) for name, scores in variants.items()]
    items = [
        *page.warnings_for(result),
        *map(page.text, result["conclusions"]),
        page.figure("ablation", figures.ablation(variants, "rmse", "RMSE"), caption),
        page.table(("Inputs", "RMSE", gain), rows),
    ]
    for variant, gains in result["by_quantity"].items():
        if len(gains) > 1:
            cells = [(name, figures_of(scores, "gain", "+")) for name, scores in gains.items()]
            items += [page.heading(f"Where {variant} helps"), page.table(("Answer", gain), cells)]
    page.write_sections(folder, {"ablation": ("Did fusion help?", items)}, result)

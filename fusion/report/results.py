"""The report's sections on a trained model's scores and uncertainty."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from fusion.audit.shortcuts import clue_words
from fusion.data.storage import layout
from fusion.data.storage.stores import read_json
from fusion.model.job import Job
from fusion.model.saved import SavedModel
from fusion.report import figures, page
from fusion.report.adaptation import adaptation_items
from fusion.report.galaxies import cutout_items, sample_items
from fusion.report.methods import method_items
from fusion.report.selection import selection_items

SCORES = {
    "accuracy": "Accuracy",
    "ece": "ECE",
    "nll": "NLL",
    "brier": "Brier",
    "coverage": "Set coverage",
    "aurc": "Mean risk",
}


def write_result_sections(
    job: Job, model: SavedModel, table: pd.DataFrame, ranked: pd.DataFrame, summary: Mapping[str, Any]
) -> None:
    """Write the sections that follow from the held-out galaxies' uncertainties."""
    metrics = read_json(job.folder.require(layout.METRICS, "train"))
    sections = {
        "scores": ("Scores", _scores(job, metrics, table, summary)),
        "uncertainty": ("Uncertainty", _uncertainty(table, summary)),
        "sample": ("The sample", sample_items(job)),
        "galaxies": ("Galaxies to look at", cutout_items(job, model, table, ranked, summary["label_next"])),
        "methods": ("Methods", method_items(job, model, summary)),
    }
    page.write_sections(job.folder, sections, metrics)


def _scores(
    job: Job, metrics: Mapping[str, Any], table: pd.DataFrame, summary: Mapping[str, Any]
) -> Iterator[page.Item]:
    yield from page.warnings_for(metrics)
    yield from adaptation_items(metrics)
    yield page.cautions({"labelled galaxies left out": len(metrics["left_out"])})
    held_out = f"out of fold, in {metrics['folds']} folds" if metrics["folds"] else "in the test set"
    yield page.text(
        f"{len(table):,} galaxies of {job.sample.source.path.name}, {held_out}, in {len(metrics['classes'])} classes, "
        f"from {', '.join(metrics['modalities'])}. Ranges are 95% intervals. Chance is the score of a model that knows "
        "only how common each class is."
    )
    if picked := metrics.get("picked"):
        yield page.text(
            f"{picked:,} more were not drawn at random. They train the model, but neither score nor calibrate it."
        )
    headlines = (
        ("Balanced accuracy", metrics, "balanced_accuracy"),
        ("Accuracy", metrics, "accuracy"),
        ("Calibration error", summary, "ece"),
        (f"{summary['coverage_asked']:.0%} sets cover", summary, "coverage"),
        ("Error AUROC", summary, "auroc_confidence"),
    )
    leakage = ("Leakage", metrics["leakage"], "checked before training")
    yield page.tiles([*((title, *page.with_chance(of, name)) for title, of, name in headlines), leakage])
    if shortcuts := metrics["shortcuts"]:
        yield page.tiles(map(shortcut_tile, shortcuts), "unverifiable")
    caption = "Counts, coloured by their share of each label."
    yield page.figure("confusion", figures.confusion(table, metrics["classes"]), caption)
    if exposure := metrics.get("by_exposure"):
        names = {"trained": "Trained the backbone", "selected": "Selected it", "unseen": "Unseen"}
        rows = [
            (title, exposure[role]["galaxies"], page.with_chance(exposure[role], "accuracy"))
            for role, title in names.items()
            if role in exposure
        ]
        yield page.table(("Held-out galaxies", "Number", "Accuracy"), rows)
    yield from selection_items(table, metrics["classes"])


def shortcut_tile(found: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the tile of a shortcut that was found."""
    clue, chance = clue_words(found["kind"].removeprefix("shortcut_")), page.number(found["chance"])
    return f"Shortcut: {clue} alone", page.number(found["balanced_accuracy"]), f"balanced accuracy, chance {chance}"


def _by_group(title: str, groups: Mapping[str, Mapping[str, Any]]) -> page.Item:
    rows = [
        (
            name,
            scores["galaxies"],
            *(page.with_chance(scores, score) for score in SCORES),
            (f"{scores['set_size']:.2f}", f"chance {scores['set_size_chance']:.2f}"),
        )
        for name, scores in groups.items()
    ]
    return page.table((title, "Galaxies", *SCORES.values(), "Set size"), rows)


def _uncertainty(table: pd.DataFrame, summary: Mapping[str, Any]) -> Iterator[page.Item]:
    calibration, sets = summary["calibration"], "class-wise" if summary["by_class"] else "marginal"
    yield page.text(
        f"{summary['passes']} passes of MC dropout. The temperature and the {sets} "
        f"conformal sets were calibrated on other galaxies ({calibration['method']}). Mean entropy is "
        f"{table['entropy'].mean():.3f} nats, of which {table['mutual_information'].mean():.3f} is epistemic. Entropy "
        f"tells errors from correct answers with an AUROC of {page.with_interval(summary, 'auroc_entropy')}. "
        f"Flagged as unlike the training set: {summary['unlike_training']:,}."
    )
    yield page.cautions({"galaxies unlike the training set": summary["unlike_training"]})
    yield page.figure(
        "reliability",
        figures.reliability(table, summary),
        "From the left: calibrated confidence follows the diagonal; the error rate if the least confident galaxies "
        "are set aside; the entropy of right and wrong answers; set sizes. Bars and bands are 95% intervals.",
    )
    yield page.heading("By class and by what a galaxy has")
    yield page.text(
        "ECE is biased upwards in small groups, which its interval allows for, and within one label it also reflects "
        "that selection. Mean risk is the error rate among the most confident galaxies, averaged over every number of "
        "them that could be kept. Within one label, chance accuracy is that of a blind guess among the classes."
    )
    yield _by_group("Label", {"All": summary, **summary["classes"]})
    yield _by_group("Modalities", summary["modalities"])
    if against := {name: bins for name, bins in summary["against"].items() if bins}:
        yield page.heading(f"Against {', '.join(against)}")
        yield page.figure("trends", figures.trends(against), "Quartiles at their medians, with 95% intervals.")
        quartiles = {f"{name} {each['low']:.3g}–{each['high']:.3g}": each for name in against for each in against[name]}
        yield _by_group("Quartile", quartiles)

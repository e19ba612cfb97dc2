"""The report's sections on a trained model: scores, uncertainty, morphometry and methods."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from fusion.data.stores import read_json
from fusion.model.job import Job
from fusion.model.saved import SavedModel
from fusion.report import page
from fusion.report.cutouts import cutouts_of

SCORES = {
    "accuracy": "Accuracy",
    "ece": "ECE",
    "nll": "NLL",
    "brier": "Brier",
    "coverage": "Set coverage",
    "aurc": "Mean risk",
}
GALLERY, FAILURES_SHOWN = 12, 100


def write_result_sections(job: Job, model: SavedModel, table: pd.DataFrame, summary: Mapping[str, Any]) -> None:
    """Write the sections that follow from the held-out galaxies' uncertainties."""
    metrics = read_json(job.folder.require("metrics.json", "train"))
    sections = {
        "scores": ("Scores", list(_scores(job, metrics, table, summary))),
        "uncertainty": ("Uncertainty", list(_uncertainty(job, table, summary))),
        "methods": ("Methods", list(_methods(job, model))),
    }
    if "morphometry" in job.tables:
        from fusion.morphometry.figures import plot_planes

        planes = plot_planes(job.tables["morphometry"], job.sample.roster["label"])
        caption = (
            "Gini–M20 and concentration–asymmetry by label; large markers are medians, with bars across the "
            f"quartiles. Measured on {job.about['morphometry']['pixel_kind']} pixels."
        )
        sections["morphometry"] = ("Morphometry", [page.figure(planes, caption)])
    page.write_sections(job.folder, sections)


def _scores(
    job: Job, metrics: Mapping[str, Any], table: pd.DataFrame, summary: Mapping[str, Any]
) -> Iterator[page.Item]:
    from fusion.report import figures

    yield from page.warnings_for(metrics)
    held_out = f"out of fold, in {metrics['folds']} folds" if metrics["folds"] else "in the test part"
    yield page.text(
        f"{len(table):,} galaxies of {job.sample.source.path.name}, {held_out}, in {len(metrics['classes'])} classes, "
        f"from {', '.join(metrics['modalities'])}. Ranges are 95% bootstrap intervals."
    )
    headlines = (
        ("Balanced accuracy", metrics, "balanced_accuracy"),
        ("Accuracy", metrics, "accuracy"),
        ("Calibration error", summary, "ece"),
        (f"Coverage of {summary['coverage_asked']:.0%} sets", summary, "coverage"),
        ("Errors found, AUROC", summary, "auroc_confidence"),
    )
    yield page.tiles((title, *page.stacked(of, name)) for title, of, name in headlines)
    yield page.figure(figures.confusion(table, metrics["classes"]), "Counts, coloured by their share of each label.")
    if exposure := metrics.get("by_exposure"):
        names = {"trained": "Trained the backbone", "selected": "Selected it", "unseen": "Unseen"}
        rows = [
            (title, exposure[role]["galaxies"], page.stacked(exposure[role], "accuracy"))
            for role, title in names.items()
            if role in exposure
        ]
        yield page.table(("Held-out galaxies", "Number", "Accuracy"), rows)


def _by_group(title: str, groups: Mapping[str, Mapping[str, Any]]) -> page.Item:
    rows = [
        (
            name,
            scores["galaxies"],
            *(page.stacked(scores, score) for score in SCORES),
            f"{scores['set_size']:.2f}",
        )
        for name, scores in groups.items()
    ]
    return page.table((title, "Galaxies", *SCORES.values(), "Set size"), rows)


def _uncertainty(job: Job, table: pd.DataFrame, summary: Mapping[str, Any]) -> Iterator[page.Item]:
    from fusion.report import figures

    calibration, sets = summary["calibration"], "class-wise" if summary["by_class"] else "marginal"
    yield page.text(
        f"{summary['passes']} passes of MC dropout. The temperature and the {sets} "
        f"conformal sets were calibrated on other galaxies ({calibration['method']}). Mean entropy is "
        f"{table['entropy'].mean():.3f} nats, of which {table['mutual_information'].mean():.3f} is epistemic. Entropy "
        f"tells errors from correct answers with an AUROC of {page.with_interval(summary, 'auroc_entropy')}. "
        f"{summary['unlike_training']:,} galaxies are flagged as unlike the training set."
    )
    yield page.figure(
        figures.reliability(table, summary),
        "Left: calibrated confidence follows the diagonal. Middle: the error rate if the least confident galaxies are "
        "set aside. Right: entropy of right and wrong answers. Bars and bands are 95% intervals.",
    )
    yield page.heading("By class and by what a galaxy has")
    yield page.text("ECE is biased upwards in small groups, and within one label it also reflects that selection.")
    yield _by_group("Label", {"All": summary, **summary["classes"]})
    yield _by_group("Modalities", summary["modalities"])
    if against := {name: bins for name, bins in summary["against"].items() if bins}:
        yield page.heading(f"Against {', '.join(against)}")
        yield page.figure(figures.trends(against), "Quartiles at their medians, with 95% intervals.")
        quartiles = {f"{name} {each['low']:.3g}–{each['high']:.3g}": each for name in against for each in against[name]}
        yield _by_group("Quartile", quartiles)
    cutout = cutouts_of(job.sample.source)
    picks = {
        "The least certain galaxies": table.nlargest(GALLERY, "entropy"),
        "The most confident errors, whose labels are worth a second look": table.query("label != predicted").nlargest(
            GALLERY, "confidence"
        ),
    }
    for title, rows in picks.items():
        if len(rows):
            yield page.heading(title)
            yield page.gallery(
                ([cutout(name)], [name, f"Label: {label}", f"{predicted}, {confidence:.2f}"])
                for name, label, predicted, confidence in rows[["id", "label", "predicted", "confidence"]].to_numpy()
            )


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flatten(f"{name} {key}".replace("_", " ").strip(), inner)
    elif value is not None:
        yield name, f"{value:.4g}" if isinstance(value, float) else value


def _methods(job: Job, model: SavedModel) -> Iterator[page.Item]:
    shown = {"image": ("backbone", "recipe", "stretches"), "morphometry": ("pixel_kind",), "colours": ("conventions",)}
    uses = model.galaxies()[["trained", "selected", "calibrated"]].sum()
    facts = {
        "Net": {"epochs": model.record["epochs"], "seed": model.record["seed"], "galaxies that": uses.to_dict()},
        "Calibration": model.record["calibration"],
        **{
            name.capitalize(): {key: about.get(key) for key in shown[name]}
            for name, about in model.record["inputs"].items()
        },
        "Backbone": {"galaxies that": job.provenance.galaxies["role"].value_counts().to_dict()},
    }
    rows = [
        (step, "; ".join(f"{name}: {value}" for name, value in _flatten("", about))) for step, about in facts.items()
    ]
    yield page.table(("Step", "Recorded settings"), [row for row in rows if row[1]], numeric=False)
    failures = [("image", *each) for each in job.about.get("image", {}).get("failures", {}).items()]
    if "morphometry" in job.tables:
        reasons = job.tables["morphometry"]["failure"]
        failures += [("morphometry", *each) for each in reasons[reasons != ""].items()]
    if failures:
        yield page.heading(f"Failures ({len(failures):,})")
        yield page.table(("Step", "Galaxy", "Reason"), failures[:FAILURES_SHOWN], numeric=False)

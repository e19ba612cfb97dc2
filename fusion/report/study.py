"""The study's report: what to do, then the paper's tables and figures from this run."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from fusion.data.arrays import ByteArray
from fusion.data.storage.workdir import Workdir
from fusion.report import page
from fusion.report import study_figures as figures
from fusion.study.comparisons import Estimate, cheapest_within_error, estimate, has_learned, tally
from fusion.study.curves import FEWEST_FRACTIONS, FEWEST_GALAXIES, WORTHWHILE, Curve, learning_curve
from fusion.study.findings import findings, in_words
from fusion.study.scoring import SAMPLES

UNTRAINED = "Never improved on its starting weights. Give it more galaxies, --patience or a smaller --batch-size."


def duration(seconds: float) -> str:
    """Write a time in the largest unit that suits it."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.{1 if seconds >= 2 else 2}f} s"


def percent(fraction: float) -> str:
    """Write a fraction of the training set."""
    return f"{100 * fraction:g}%"


def curves_of(results: xr.Dataset) -> dict[str | None, Curve]:
    """Return the learning curves that can be fitted: of all questions pooled, then of each."""
    names = [*[None] * (results.sizes["question"] > 1), *results["question"].values]
    return {name: curve for name in names if (curve := learning_curve(results, name))}


def baseline(results: xr.Dataset) -> float:
    """Return the accuracy over all questions of always giving the commonest answer."""
    return estimate(*tally(results, of="baseline_correct")).value


def advice(results: xr.Dataset) -> str:
    """Name the best cell, and the cheapest that is within error of it."""
    choice = cheapest_within_error(results)
    best, cheapest = (f"{name} at {percent(fraction)}" for name, fraction in (choice.best, choice.cheapest))
    if not has_learned(results.sel(augmentation=choice.best[0], fraction=choice.best[1])):
        return "No cell clearly beats always giving the commonest answer, so none can be recommended."
    if choice.best == choice.cheapest:
        return f"{best} is the most accurate, and no quicker cell is within one standard error of it."
    return (
        f"{best} is the most accurate. The cheapest cell within one standard error of it is {cheapest}, which takes "
        f"{choice.time_share:.0%} of the time and gives up {in_words(choice.loss)}."
    )


def by_cell(results: xr.Dataset, entry: Callable[[xr.Dataset], Any]) -> list[list[Any]]:
    """Return a row for each augmentation: its name, then an entry for each fraction."""
    return [
        [name, *(entry(results.sel(augmentation=name, fraction=share)) for share in results["fraction"].values)]
        for name in results["augmentation"].values
    ]


def accuracy_entry(cell: xr.Dataset) -> str:
    """Write a cell's accuracy over all questions, with a star if it was capped and a dagger if it never trained."""
    score = estimate(*tally(cell))
    return f"{page.number(score.value)} ± {page.number(score.error)}{_star(cell)}"


def _star(cell: xr.Dataset) -> str:
    return "*" * bool(cell["capped"].any()) + "†" * bool((cell["best_epoch"] == 0).any())


def _grid(results: xr.Dataset, entry: Callable[[xr.Dataset], Any]) -> page.Item:
    sizes = zip(results["fraction"].values, results["training_galaxies"].values, strict=True)
    return page.table(["Augmentation", *(f"{percent(share)} ({n:,})" for share, n in sizes)], by_cell(results, entry))


def _stacked(difference: Estimate) -> tuple[str, str]:
    return page.stacked({"d": difference.value, "d_interval": (difference.low, difference.high)}, "d", "+")


def _answers(results: xr.Dataset) -> Iterator[page.Item]:
    about = results.attrs
    yield from page.warnings_for(about)
    if capped := int(results["capped"].sum()):
        words = f"{capped} of {results['capped'].size} cells (*) reached the cap on epochs before early stopping."
        yield page.banner("unverifiable", f"Capped: {words} Their accuracy, epochs and times are too low.")
    yield page.text(advice(results))
    noise = (
        "Errors cover the choice of test galaxies and the scatter between seeds."
        if results.sizes["seed"] > 1
        else "With one seed, errors cover the choice of test galaxies but not the luck of training; --seeds 3 adds it."
    )
    yield page.figure("overall", figures.overall(results), f"Every answer that counts, pooled over questions. {noise}")
    yield _grid(results, accuracy_entry)
    if (results["best_epoch"] == 0).any():
        yield page.text(f"† {UNTRAINED}")
    yield page.text(
        f"Always giving each question's commonest answer scores {page.number(baseline(results))}. The best cell "
        "is picked on the test galaxies, so its own score is a little optimistic."
    )
    if found := list(findings(results)):
        yield page.heading("Do the published findings hold here?")
        yield page.table(("Finding", "Here", "Evidence, with 95% intervals"), found, numeric=False)


def _differences(results: xr.Dataset) -> Iterator[page.Item]:
    names = list(results["augmentation"].values)
    reference = "None" if "None" in names else names[0]
    others = results.drop_sel(augmentation=reference)

    def lead(cell: xr.Dataset, question: str | None = None) -> tuple[str, str]:
        hits, trials = tally(cell, question)
        theirs = tally(results.sel(augmentation=reference, fraction=cell["fraction"]), question)[0]
        return _stacked(estimate(hits - theirs, trials))

    yield page.text(f"Accuracy less that of {reference}, on the same galaxies and seeds, with 95% intervals.")
    yield _grid(others, lead)
    full, kept = others.isel(fraction=-1), others["augmentation"].values
    yield page.heading(f"By question, at {percent(float(full['fraction']))}")
    rows = [[figures.title(q), *(lead(full.sel(augmentation=a), q) for a in kept)] for q in results["question"].values]
    yield page.table(["Question", *kept], rows)


def _labels(results: xr.Dataset) -> Iterator[page.Item]:
    curves = curves_of(results)
    yield page.text(
        f"A curve needs {FEWEST_FRACTIONS} fractions and {FEWEST_GALAXIES} test galaxies for which the question "
        f"counts. It has saturated if twice the labels would surely add less than {WORTHWHILE}, as the last doubling "
        "did. A question is not learned yet if the largest training set does not clearly beat its commonest answer."
    )
    if curves:
        caption = "A power law through the mean accuracy of the augmented cells. Past the last point it is a forecast."
        yield page.figure("learning-curves", figures.learning_curves(results, curves), caption)
        rows = [
            (
                figures.title(name),
                page.number(c.accuracy[-1]),
                _stacked(Estimate(c.law.gain, np.nan, *c.interval)),
                c.verdict,
            )
            for name, c in curves.items()
        ]
        yield page.table(("Question", "Accuracy", "Gain from twice the labels", "Verdict"), rows)


def _paper(results: xr.Dataset, example: ByteArray) -> Iterator[page.Item]:
    about, titles = results.attrs, [figures.title(name) for name in results["question"].values]
    yield page.heading("Table 1. Test galaxies for each question")
    yield page.text(
        f"A galaxy counts if it has {about['min_votes']} or more classifiers and half of them were asked the question. "
        "It is confident if 80% of those agree. The baseline always gives the training set's commonest answer."
    )
    scores = zip(titles, results["galaxies"].values, results["baseline"].values, strict=True)
    rows = [(name, *(f"{n:,}" for n in counts), *map(page.number, base)) for name, counts, base in scores]
    yield page.table(("Question", "All", "Confident", "Baseline, all", "Baseline, confident"), rows)
    yield page.heading("Table 2. Votes for each question in the training set")
    shares = zip(titles, results["vote_share"].values, results["answered_share"].values, strict=True)
    rows = [(name, f"{votes:.2f}", f"{galaxies:.2f}") for name, votes, galaxies in shares]
    yield page.table(("Question", "Share of classifications", "Share of galaxies with a vote"), rows)
    for heading, name in (("Table 3. Training time", "seconds"), ("Table 4. Time per epoch", "seconds_per_epoch")):
        yield page.heading(heading)
        yield _grid(results, lambda cell, name=name: duration(float(cell[name].mean())) + _star(cell))  # type: ignore[misc]
    yield page.text(f"Means over seeds, on {'; '.join(about['hardware'])}.")
    drawn = figures.transformations(example, list(results["augmentation"].values), about["settings"])
    yield page.figure("figure-3", drawn, "Figure 3. What the network sees of one galaxy under each configuration.")
    for number, sample in enumerate(SAMPLES, 4):
        caption = f"Figure {number}. Accuracy on {sample} test galaxies (counts in brackets), with jackknife errors."
        yield page.figure(f"figure-{number}", figures.accuracy(results, sample), caption)
    yield page.figure(
        "figure-6", figures.epochs(results), "Figure 6. Epochs trained, patience included. Bars span seeds."
    )
    for number, sample in enumerate(SAMPLES, 7):
        caption = f"Figure {number}. As figure {number - 3}, with one scale for all questions."
        yield page.figure(f"figure-{number}", figures.accuracy(results, sample, share_y=True), caption)


def _method(about: Mapping[str, Any]) -> Iterator[page.Item]:
    start = about["started_from"] or "random weights"
    yield page.settings_table(
        {
            "Data": {name: about[name] for name in ("source", "votes", "galaxies", "without_votes")},
            "Training": {**about["settings"], "max_epochs": about["max_epochs"], "started_from": start},
        }
    )
    yield from page.listing("Failures", ("Galaxy", "Reason"), list(about["failures"].items()))


def write_report(results: xr.Dataset, example: ByteArray, folder: Path) -> None:
    """Write ``report.html``, and each figure as a PDF, into a study's folder. ``example`` is any galaxy's cutout."""
    sections = {"answers": ("Which augmentations are worth the time?", _answers(results))}
    if results.sizes["augmentation"] > 1:
        sections["differences"] = ("Paired differences", _differences(results))
    sections |= {
        "labels": ("Would more labels help?", _labels(results)),
        "paper": ("Tables and figures", _paper(results, example)),
        "methods": ("Settings", _method(results.attrs)),
    }
    page.write_sections(Workdir(folder), sections, results.attrs, title="Augmentation study", order=list(sections))

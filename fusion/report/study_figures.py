"""The study's figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fusion.data.arrays import ByteArray
from fusion.features.framing.grey import cut_frame, grey_square
from fusion.features.training.augment import Seeded
from fusion.report.styles import COLOURS, MARKERS, short
from fusion.study.comparisons import estimate, tally
from fusion.study.configurations import Configuration, transforms
from fusion.study.curves import Curve

PANELS_ACROSS = 4
DRAWS = 4
BASELINE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "label": "Commonest answer"}


def title(question: str | None) -> str:
    """Write a question's name for a reader. None stands for all questions pooled."""
    return "All questions" if question is None else question.replace("-", " ").replace("_", " ").capitalize()


def _panels(titles: Sequence[str], share_y: bool = False) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / PANELS_ACROSS)
    across = math.ceil(len(titles) / rows)
    figure = Figure(figsize=(max(2.3 * across + 2.1, 6.5), 2.4 * rows + 0.7), layout="constrained")
    panels = list(figure.subplots(rows, across, sharey=share_y, squeeze=False).flat)
    for axes, words in zip(panels, titles, strict=False):
        axes.set_title(words, fontsize="medium", parse_math=False)
    for axes in panels[len(titles) :]:
        axes.remove()
    return figure, panels[: len(titles)]


def _by_fraction(axes: Axes, results: xr.Dataset, values: Any, errors: Any) -> None:
    """Draw a line for each augmentation, each a little aside so that error bars do not hide each other."""
    percent, names = 100 * results["fraction"].values, results["augmentation"].values
    for index, name in enumerate(names):
        aside = 1.025 ** (index - (len(names) - 1) / 2)
        style: dict[str, Any] = {
            "color": "black" if name == "None" else COLOURS[index % 6],
            "marker": MARKERS[index % len(MARKERS)],
        }
        axes.errorbar(percent * aside, values[index], errors[index], label=name, ms=4, lw=1.1, elinewidth=0.6, **style)
    _fraction_axis(axes, percent)


def _fraction_axis(axes: Axes, percent: Sequence[float]) -> None:
    axes.set(xscale="log", xlim=(min(percent) / 1.25, max(percent) * 1.25))
    axes.set_xticks(percent, [f"{each:g}" for each in percent])
    axes.set_xticks([], minor=True)


def _finish(figure: Figure, y_title: str) -> Figure:
    entries = {
        label: mark for axes in figure.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside right center", frameon=False, fontsize="small")
    figure.supxlabel("Share of the training set (%)", fontsize="medium")
    figure.supylabel(y_title, fontsize="medium")
    return figure


def accuracy(results: xr.Dataset, sample: str, share_y: bool = False) -> Figure:
    """Draw each question's accuracy against the training set's size, as the mean over seeds."""
    chosen = results.sel(sample=sample)
    names = list(chosen["question"].values)
    counts = chosen["galaxies"].values
    figure, panels = _panels([f"{short(title(q))} ({n:,})" for q, n in zip(names, counts, strict=True)], share_y)
    for axes, name in zip(panels, names, strict=True):
        one = chosen.sel(question=name)
        _by_fraction(axes, results, one["accuracy"].values.mean(axis=-1), one["error"].values.mean(axis=-1))
        if one["galaxies"]:
            axes.axhline(float(one["baseline"]), **BASELINE)
        else:
            axes.text(0.5, 0.5, "No galaxy counts", ha="center", color="0.45", transform=axes.transAxes)
    return _finish(figure, f"Accuracy, {sample} galaxies")


def overall(results: xr.Dataset) -> Figure:
    """Draw the accuracy over all questions beside the epochs that it took."""
    figure, (left, right) = _panels(["Accuracy over all questions", "Epochs"])
    figure.set_size_inches(10, 3.6)
    hits, trials = tally(results)
    scores = [[estimate(cell, trials) for cell in row] for row in hits]
    _by_fraction(left, results, *([[getattr(s, key) for s in row] for row in scores] for key in ("value", "error")))
    left.axhline(estimate(*tally(results, of="baseline_correct")).value, **BASELINE)
    _draw_epochs(right, results)
    return _finish(figure, "")


def _draw_epochs(axes: Axes, results: xr.Dataset) -> None:
    counts = results["epochs"].values
    mean = counts.mean(axis=-1)
    _by_fraction(axes, results, mean, np.stack([mean - counts.min(axis=-1), counts.max(axis=-1) - mean], axis=1))
    rows, places = np.nonzero(results["capped"].values.any(axis=-1))
    if len(rows):
        percent = 100 * results["fraction"].values[places]
        axes.plot(percent, mean[rows, places], "o", ms=13, mfc="none", color="0.45", label="Capped")
    axes.set_ylim(0, 1.08 * counts.max())


def epochs(results: xr.Dataset) -> Figure:
    """Draw the epochs of each cell, with a bar across its seeds."""
    figure, (axes,) = _panels([""])
    _draw_epochs(axes, results)
    return _finish(figure, "Epochs")


def learning_curves(results: xr.Dataset, curves: Mapping[str | None, Curve]) -> Figure:
    """Draw each fitted curve on to twice the largest training set."""
    figure, panels = _panels([f"{short(title(name))}\n{curve.verdict}" for name, curve in curves.items()])
    percent = 100 * results["fraction"].values
    sizes = np.geomspace(percent[0] / percent[-1], 2)
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        axes.plot(percent, curve.accuracy, "o", color=COLOURS[0], label="Mean of the cells")
        axes.plot(sizes * percent[-1], curve.law(sizes), color=COLOURS[0], lw=1, label="Power law")
        reach = curve.law(np.ones(2)) + curve.interval
        axes.plot([2 * percent[-1]] * 2, reach, color=COLOURS[3], lw=3, label="With twice the labels")
        axes.axhline(estimate(*tally(results, name, "baseline_correct")).value, **BASELINE)
        _fraction_axis(axes, [*percent, 2 * percent[-1]])
    return _finish(figure, "Accuracy")


def transformations(rgb: ByteArray, names: Sequence[str], settings: Mapping[str, Any]) -> Figure:
    """Show a galaxy's way to the network under each configuration: random training frames, and the test frame."""
    size, zoom = settings["image_size"], tuple(settings["zoom"])
    square = grey_square(rgb, size, settings["field"])
    figure = Figure(figsize=(11.3, 1.5 * len(names) + 0.5), layout="constrained")
    headings = ["Cutout", "Greyscale", *(f"Training draw {n + 1}" for n in range(DRAWS)), "Evaluation"]
    for row, (panels, name) in enumerate(
        zip(figure.subplots(len(names), len(headings), squeeze=False), names, strict=True)
    ):
        configuration = Configuration.named(name)
        augment = Seeded(transforms(configuration, size, zoom))
        frames = [augment(square, seed) for seed in range(DRAWS)]
        images = [rgb, square, *frames, cut_frame(square, size, configuration.usual_zoom(zoom))]
        for axes, image, heading in zip(panels, images, headings, strict=True):
            axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            axes.set_title(heading if row == 0 else "", fontsize="small")
        panels[0].set_ylabel(name.replace(" + ", "\n+ "), fontsize="small")
    return figure

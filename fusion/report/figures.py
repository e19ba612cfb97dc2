"""The report's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fusion.data.arrays import FloatArray
from fusion.data.splits.scores import wilson
from fusion.report.styles import COLOURS, add_legend, class_styles, scatter_classes, short
from fusion.search.layout import tsne
from fusion.uncertainty.quality import confidence_bins

BLUE, ORANGE, GREY = COLOURS[0], COLOURS[3], "0.55"
AXIS_NAMES = {"redshift": "Redshift", "magnitude": "r (mag)", "size": "Petrosian radius (pixels)"}


def confusion(table: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Draw how each true class was predicted, as counts coloured by their share of the row."""
    counts = (
        pd.crosstab(table["label"], table["predicted"]).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    )
    shares, side = counts / counts.sum(axis=1, keepdims=True).clip(1), min(3.2 + 0.36 * len(classes), 12)
    figure = Figure(figsize=(side + 0.6, side - 0.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names, ticks, size = [short(name) for name in classes], range(len(classes)), min(9, 300 / len(classes))
    axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", fontsize=size, parse_math=False)
    axes.set_yticks(ticks, names, fontsize=size, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Label")
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=size)
    return figure


def reliability(table: pd.DataFrame, summary: Mapping[str, Any]) -> Figure:
    """Draw accuracy against confidence, risk against coverage, entropy, and the sizes of the sets."""
    figure = Figure(figsize=(11.5, 3.1), layout="constrained")
    calibration, risk, entropy, sets = figure.subplots(1, 4)
    correct = table["label"] == table["predicted"]
    bins = table.assign(correct=correct).groupby(confidence_bins(table["confidence"].to_numpy()))
    accuracy, count = bins["correct"].mean(), bins.size()
    calibration.plot([0, 1], [0, 1], "--", color=GREY)
    calibration.vlines(bins["confidence"].mean(), *wilson(accuracy, count), color=BLUE)
    calibration.plot(bins["confidence"].mean(), accuracy, "o", color=BLUE)
    calibration.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.02), ylim=(-0.02, 1.02))
    curve = summary["risk_against_coverage"]
    risk.fill_between(curve["kept"], curve["low"], curve["high"], color=BLUE, alpha=0.2, linewidth=0)
    risk.plot(curve["kept"], curve["risk"], color=BLUE)
    risk.set(xlabel="Share kept, most confident first", ylabel="Error rate", xlim=(0, 1), ylim=(0, None))
    edges = np.linspace(0, max(table["entropy"].max(), 1e-3), 21)
    for rows, name, colour in ((correct, "Correct", BLUE), (~correct, "Wrong", ORANGE)):
        entropy.hist(table.loc[rows, "entropy"], edges, histtype="step", linewidth=1.8, color=colour, label=name)
    entropy.set(xlabel="Predictive entropy (nats)", ylabel="Galaxies")
    entropy.legend(frameon=False)
    sizes = table["prediction_set"].map(len).value_counts()
    sets.bar(sizes.index, sizes, color=BLUE)
    sets.set(xlabel="Classes in the prediction set", ylabel="Galaxies")
    sets.locator_params(integer=True, min_n_ticks=1)
    return figure


def trends(against: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """Draw accuracy and set coverage in quartiles of each quantity."""
    figure = Figure(figsize=(3.7 * len(against), 3.2), layout="constrained")
    panels = figure.subplots(1, len(against), sharey=True, squeeze=False)[0]
    for axes, (name, bins) in zip(panels, against.items(), strict=True):
        medians = [each["median"] for each in bins]
        for score, label, colour in (("accuracy", "Accuracy", BLUE), ("coverage", "Set coverage", ORANGE)):
            low, high = np.transpose([each[f"{score}_interval"] for each in bins])
            axes.fill_between(medians, low, high, color=colour, alpha=0.18, linewidth=0)
            axes.plot(medians, [each[score] for each in bins], "o-", color=colour, label=label)
        axes.set_xlabel(AXIS_NAMES[name])
    panels[0].legend(frameon=False)
    return figure


def embedding_map(embeddings: FloatArray, labels: pd.Series, all_labels: pd.Series) -> Figure:
    """Draw embeddings in two dimensions, by the t-SNE of their leading principal components."""
    from sklearn.decomposition import PCA

    scaled = (embeddings - embeddings.mean(axis=0)) / (embeddings.std(axis=0) + 1e-9)
    leading = PCA(min(30, *scaled.shape), random_state=0).fit_transform(scaled)
    figure, styles = Figure(figsize=(9, 5.6), layout="constrained"), class_styles(all_labels)
    axes = figure.subplots()
    scatter_classes(axes, pd.DataFrame(tsne(leading)).assign(label=labels.to_numpy()), styles, 0.85)
    axes.set(xticks=[], yticks=[])
    add_legend(figure, styles, "Label")
    return figure


def ablation(
    variants: Mapping[str, Mapping[str, Any]], score: str = "balanced_accuracy", title: str = "Balanced accuracy"
) -> Figure:
    """Draw each variant's score with its interval."""
    figure = Figure(figsize=(8.5, 0.9 + 0.32 * len(variants)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(variants))
    low, high = np.transpose([scores[f"{score}_interval"] for scores in variants.values()])
    axes.hlines(places, low, high, color=BLUE)
    axes.plot([scores[score] for scores in variants.values()], places, "o", color=BLUE)
    axes.axvline(variants["image"][f"{score}_chance"], linestyle="--", color=GREY)
    axes.set_yticks(places, list(variants))
    axes.set(xlabel=title, xlim=(0, 1.01 if "accuracy" in score else None), ylim=(len(variants) - 0.5, -0.5))
    axes.grid(axis="x", color="#e3e7ee")
    return figure

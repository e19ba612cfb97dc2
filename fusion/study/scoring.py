"""Score vote fractions as the paper does, and gather a grid's cells into one Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.surveys.schemas import Schema
from fusion.data.surveys.votes import VoteCounts
from fusion.study.design import Design
from fusion.study.settings import Grid

MIN_VOTES = 34
ASKED, CONFIDENT = 0.5, 0.8
SAMPLES = ("all", "confident")
CELL = ("augmentation", "fraction", "seed")
# Counts that came from fractions carry rounding errors.
SLACK = 1e-6


def _most(values: FloatArray, schema: Schema) -> FloatArray:
    return np.maximum.reduceat(values, [span.start for span in schema.spans], axis=-1)


def counted(votes: FloatArray, classifiers: FloatArray, schema: Schema, min_votes: int) -> BoolArray:
    """Say which galaxies count, shaped (galaxy, question, sample)."""
    totals, people = schema.totals(votes), classifiers[:, None]
    asked = (people >= min_votes - SLACK) & (totals >= ASKED * people - SLACK) & (totals > 0)
    return np.stack([asked, asked & (_most(votes, schema) >= CONFIDENT * totals - SLACK)], axis=-1)


def correct(predicted: FloatArray, votes: FloatArray, schema: Schema) -> BoolArray:
    """Say for each galaxy and question whether the likeliest answer got the most votes, alone or in a tie."""
    winners, rows = votes >= schema.spread(_most(votes, schema)) - SLACK, np.arange(len(votes))
    return np.stack([winners[:, span][rows, predicted[..., span].argmax(axis=-1)] for span in schema.spans], axis=-1)


def jackknife(hits: xr.DataArray, trials: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Return Σ hits / Σ trials over galaxies, and its standard error from leaving out one galaxy at a time.

    Both are NaN where there are too few galaxies to give them.
    """
    total, count = trials.sum("galaxy"), (trials > 0).sum("galaxy")
    rest = total - trials
    without = (hits.sum("galaxy") - hits) / rest.where((trials > 0) & (rest > 0))
    spread = (without - without.sum("galaxy") / count.where(count > 0)) ** 2
    variance = (count - 1) / count.where(count > 1) * spread.sum("galaxy")
    return hits.sum("galaxy") / total.where(total > 0), variance**0.5


def gather(
    grid: Grid, cells: Sequence[tuple[dict[str, Any], pd.DataFrame]], design: Design, votes: VoteCounts, min_votes: int
) -> xr.Dataset:
    """Score the records and predictions of a grid's cells, given in its order."""
    schema, shape = votes.schema, (len(grid.configurations), len(grid.fractions), grid.seeds)
    test, train = (design.parts.index[design.rows(part)] for part in ("test", "train"))
    truth, known = votes.counts.loc[test].to_numpy(), votes.counts.loc[train].to_numpy()
    people = votes.classifiers[train].to_numpy()
    # The baseline gives the answer that wins most often among the training galaxies for which the question counts.
    wins = (known >= schema.spread(_most(known, schema))) & schema.spread(counted(known, people, schema, 0)[..., 0])
    histories = [record["history"][1:] for record, _ in cells]

    def by_cell(values: Any, *dims: str) -> tuple[tuple[str, ...], Any]:
        return (*CELL, *dims), np.reshape(values, shape + np.shape(values)[1:])

    results = xr.Dataset(
        {
            "correct": by_cell(
                [correct(p.loc[test].to_numpy(), truth, schema) for _, p in cells], "galaxy", "question"
            ),
            "counted": (
                ("galaxy", "question", "sample"),
                counted(truth, votes.classifiers[test].to_numpy(), schema, min_votes),
            ),
            "baseline_correct": (("galaxy", "question"), correct(wins.sum(axis=0), truth, schema)),
            "epochs": by_cell([len(history) for history in histories]),
            "best_epoch": by_cell([record["best_epoch"] for record, _ in cells]),
            "capped": by_cell([record["capped"] for record, _ in cells]),
            "val_loss": by_cell([record["history"][record["best_epoch"]]["val_loss"] for record, _ in cells]),
            "seconds": by_cell([sum(epoch["seconds"] for epoch in history) for history in histories]),
            "training_galaxies": ("fraction", [len(design.rows("train", share)) for share in grid.fractions]),
            "vote_share": ("question", schema.totals(known).sum(axis=0) / people.sum()),
            "answered_share": ("question", (schema.totals(known) > 0).mean(axis=0)),
        },
        coords={
            "augmentation": np.array([each.name for each in grid.configurations], object),
            "fraction": list(grid.fractions),
            "seed": range(grid.seeds),
            "question": np.array([question.name for question in schema.questions], object),
            "sample": np.array(SAMPLES, object),
            "galaxy": test.to_numpy(object),
        },
    )
    # A question at a time, as the jackknife holds a float for every galaxy of every cell.
    by_question = [results.isel(question=[index]) for index in range(len(schema.questions))]
    scores = [jackknife(each["correct"] & each["counted"], each["counted"].astype(int)) for each in by_question]
    accuracy, error = (xr.concat(each, "question") for each in zip(*scores, strict=True))
    return results.assign(
        accuracy=accuracy,
        error=error.transpose(*accuracy.dims),
        galaxies=results["counted"].sum("galaxy"),
        baseline=jackknife(results["baseline_correct"] & results["counted"], results["counted"].astype(int))[0],
        seconds_per_epoch=results["seconds"] / results["epochs"],
    ).assign_attrs(hardware=sorted({record["hardware"] for record, _ in cells}))

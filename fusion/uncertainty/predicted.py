"""Read back a table that `predict` wrote, in any format, with the model that made it."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import FusionError, examples
from fusion.data.storage import layout
from fusion.data.tables import columns
from fusion.data.tables.writing import in_ascii
from fusion.model.classifier import Classifier
from fusion.model.saved import SavedModel
from fusion.uncertainty.census import Census
from fusion.uncertainty.fractions import Confusion

MOST_CLASSES = 100
# Probabilities that were rounded to two decimals still sum to 1 as nearly as this.
ROUNDING = 0.05


def _one_value(table: pd.DataFrame, column: str, what: str) -> str:
    """Return the value that a column has in every row, or "" if there is no such column."""
    values = columns.texts(table, column).unique() if column in table else [""]
    if len(values) > 1:
        raise FusionError(
            f"{columns.origin(table)}: its rows come from different {what} ({column} is {examples(values)}). "
            "Classify them all in one way, or give each part by itself."
        )
    return str(values[0])


def model_of(table: pd.DataFrame, workdir: Path, model: str | Path | None) -> SavedModel:
    """Return the model that made a table: the one named, or else the work folder's, an earlier one or the shipped."""
    made_by = _one_value(table, "model_id", "models")
    if made_by and model is None:
        for place in (workdir / layout.MODEL, *workdir.glob(f"{layout.EARLIER}/*/{layout.MODEL}"), Path("galaxy-zoo")):
            with suppress(FusionError, FileNotFoundError):
                if (found := SavedModel.open(place)).identity() == made_by:
                    return found
        raise FusionError(
            f"{columns.origin(table)}: these predictions are from another model ({made_by}) than any in {workdir}. "
            "Name it with --model, as you did for `fusion predict`."
        )
    saved = SavedModel.open(workdir / layout.MODEL if model is None else Path(model))
    if made_by and saved.identity() != made_by:
        raise FusionError(
            f"{columns.origin(table)}: these predictions are from another model ({made_by}) than {saved.folder} "
            f"({saved.identity()}). Name the right one with --model, or run `fusion predict` again."
        )
    return saved


def marked(table: pd.DataFrame, column: str) -> BoolArray:
    """Return a column of true and false, however its format spells them. All are false if there is no such column."""
    if column not in table:
        return np.zeros(len(table), bool)
    return columns.texts(table, column).str.lower().isin(["true", "t", "1"]).to_numpy()


def census_of(table: pd.DataFrame, saved: SavedModel) -> Census:
    """Return what the class fractions need of a table and of its model."""
    if "classes" not in saved.record:
        raise FusionError(f"{saved.folder} predicts votes or a number, so there are no classes to give fractions of.")
    classes = saved.classes
    if len(classes) > MOST_CLASSES:
        raise FusionError(f"{saved.folder} has {len(classes)} classes, and fractions are given for {MOST_CLASSES}.")
    confusion = Confusion.of(Classifier.of(saved).calibration, _frequencies(table, len(classes)))
    if not len(confusion.codes):
        raise FusionError(
            f"{saved.folder}: no galaxy calibrated it, so its confusion is unknown. Train on more labels."
        )
    codes = {spelled: code for code, name in enumerate(classes) for spelled in (in_ascii(name), name)}
    labels = columns.texts(table, "label").map(codes).fillna(-1) if "label" in table else np.full(len(table), -1)
    return Census(
        confusion,
        _probabilities(table, saved),
        marked(table, "unlike_training"),
        marked(table, "in_training"),
        np.asarray(labels, int),
    )


def _frequencies(table: pd.DataFrame, classes: int) -> FloatArray | None:
    text = _one_value(table, "assumed_frequencies", "class frequencies")
    if text in ("", "training"):
        return None
    shares = pd.to_numeric(text.split("|"), errors="coerce").astype(float)
    if len(shares) != classes or not (np.isfinite(shares) & (shares > 0)).all():
        raise columns.bad_cell(table, "assumed_frequencies", True, "is not as `fusion predict` wrote it.")
    return np.asarray(shares / shares.sum())


def _probabilities(table: pd.DataFrame, saved: SavedModel) -> FloatArray:
    names = [name if (name := f"p_{each}") in table else in_ascii(name) for each in saved.classes]
    if lacking := [name for name in names if name not in table]:
        raise FusionError(
            f"{columns.origin(table)}: there is no column {examples(lacking)}, so this is not a table that "
            f"`fusion predict` made with {saved.folder}."
        )
    values = np.column_stack([columns.numbers(table, name) for name in names])
    total = values.sum(axis=1)
    if (wrong := (np.abs(total - 1) > ROUNDING) | (values < 0).any(axis=1)).any():
        cause = f"and the other classes' probabilities do not sum to 1, so they are not those of {saved.folder}."
        raise columns.bad_cell(table, names[0], wrong, cause)
    return np.asarray(values / total[:, None])

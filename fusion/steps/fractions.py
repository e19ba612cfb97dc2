"""Class fractions from a table of predictions."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fusion.data.errors import FusionError, UsageError, examples
from fusion.data.sources.binding import require_free
from fusion.data.storage import layout
from fusion.data.storage.workdir import Workdir
from fusion.data.tables import columns
from fusion.data.tables.carrying import CLASH_PREFIX
from fusion.data.tables.reading import as_frame, read_table
from fusion.data.tables.writing import UNITS, write_table
from fusion.model.saved import SavedModel
from fusion.report.fractions import check_plot, write_plot
from fusion.uncertainty.bins import ALL, Bin, Bins, divide
from fusion.uncertainty.census import Census
from fusion.uncertainty.fractions import Shares
from fusion.uncertainty.predicted import census_of, marked, model_of

if TYPE_CHECKING:
    from astropy.table import Table

type Predictions = str | Path | pd.DataFrame | Table
# Bins of these, or of a class's probability, hold nothing that the model does not know.
OUTPUTS = ("predicted", "confidence", "entropy", "aleatoric_entropy", "mutual_information", "prediction_set")
CAUTIONS = {
    "unlike batch": "These galaxies are unlike the training set, so the correction and its intervals do not hold for "
    "them. Label a random hundred or so, give those to `fusion adapt`, and predict again.",
    "uncalibrated": "This model was adapted with no labels, so its confusion is known only for the old survey, and the "
    "correction and its intervals may not hold. Label a random hundred or so, and run `fusion adapt` again.",
    "unverified model": "The table has no column 'model_id', so nothing shows that this model made it, or with which "
    "--frequency. Run `fusion predict` again, and keep all of its columns.",
    "leak": "Galaxies leaked between this model's training and test sets, so it may be confused more often than its "
    "calibration says.",
    "simulated": "These galaxies or the model's are simulated, so the fractions say nothing about real ones.",
    "classes differ by bin": "Galaxies of one class look different from bin to bin, so the intervals of the bins are "
    "widened to allow for that.",
}


def fractions(
    predictions: Predictions,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    out: str | Path | None = None,
    by: str | None = None,
    bins: Bins = None,
    model: str | Path | None = None,
    plot: str | Path | None = None,
) -> pd.DataFrame:
    """Give the fraction of galaxies in each class, corrected for the classifier's confusion.

    The classes may be more or less common than in training. The 95% intervals allow for the finite numbers of these
    galaxies, and of those that calibrated the model.

    Parameters
    ----------
    predictions
        A table that `predict` wrote or returned, or any selection of its rows.
    workdir
        The work folder, for its model. It may be read-only.
    out
        Also write the fractions to this file, in the format that its extension names.
    by
        Give the fractions in bins of this column too. It may hold numbers or text, and may have gaps.
    bins
        How many equally full bins to make, or their edges. None makes five, or one for each value if there are few.
    model
        The model that made the predictions, as it was given to `predict`, if it is not the work folder's.
    plot
        Draw the fractions in this ``.png``, ``.pdf`` or ``.svg`` file. None draws a PNG beside ``out``.

    Returns
    -------
    A row for each class, with its ``fraction``, the ``low`` and ``high`` ends of its interval, and the share that is
    ``counted`` in it without a correction. With ``by``, these rows have the ``bin`` "all", and each bin's follow.
    ``caution`` names whatever limits their use, and ``attrs["cautions"]`` explains it.
    """
    if by is None and bins is not None:
        raise UsageError("--bins needs --by COLUMN, the column to make bins of.")
    folder = Workdir(Path(workdir))
    if out is not None:
        out = require_free(folder, out, predictions)
        plot = out.with_suffix(".png") if plot is None else plot
    plot = None if plot is None else check_plot(Path(plot))
    table = read_table(predictions) if isinstance(predictions, str | Path) else as_frame(predictions)
    column = None if by is None else _column(table, by)
    parts = [] if column is None else divide(table, column, bins)
    saved = model_of(table, folder.path, model)
    census = census_of(table, saved)
    if not census.used.any():
        raise FusionError(
            f"{columns.origin(table)}: every galaxy failed or is unlike the training set, so there are no fractions "
            "to give. If they are from another survey, label some and give those to `fusion adapt`."
        )

    everyone, cautions = Bin(ALL, np.arange(len(table))), _cautions(table, saved)
    whole = census.shares(everyone.rows)
    found = [_rows(census, saved, everyone, whole, cautions)]
    weight = _pooling(census, saved, column, parts) if column else None
    cautions += ["classes differ by bin"] * (weight is not None)
    for each in parts:
        shares = census.shares(each.rows) if weight is None else census.pooled(each.rows, whole, weight)
        found.append(_rows(census, saved, each, shares, cautions))
    result = pd.concat(found, ignore_index=True)
    units = {}
    if column is not None:
        result, name = _with_bins(result, [everyone, *parts], column)
        if unit := (UNITS | table.attrs.get("units", {})).get(column):
            units = {each: unit for each in (name, "bin_start", "bin_end") if each in result}
    result.attrs = {
        "model_id": saved.identity(),
        "calibration_galaxies": len(census.confusion.codes),
        "failed": int((~census.classified).sum()),
        "flagged": int(census.flagged.sum()),
        "flagged_left_out": int((census.flagged & ~census.used).sum()),
        "in_training": int((census.trained & census.used).sum()),
        "counted_by_label": int(census.by_label.sum()),
        "cautions": [CAUTIONS[each] for each in cautions],
        "by": None if column is None else name,
        "plot": plot and str(plot),
        "units": units,
    }
    if plot is not None:
        # A kill must not leave the last plot beside this table.
        Path(plot).unlink(missing_ok=True)
    if out is not None:
        write_table(result, out, result.attrs)
    if plot is not None:
        write_plot(result, plot)
    return result


def _column(table: pd.DataFrame, by: str) -> str:
    if (column := columns.find_column(table, [by])) is None:
        raise FusionError(
            f"{columns.origin(table)}: there is no column {by!r} to make bins of. `fusion predict` carries over the "
            f"columns of its catalogue, or of --catalogue; the last ones here are {examples(table.columns[::-1], 12)}."
        )
    return column


def _pooling(census: Census, saved: SavedModel, column: str, parts: list[Bin]) -> float | None:
    """Return `Census.pooling`, which needs no test if the column is one of the model's outputs or inputs."""
    if column in (*OUTPUTS, *(f"p_{name}" for name in saved.classes)):
        return 1.0
    if any(column in saved.columns[name] for name in saved.record["modalities"] if name in saved.columns):
        return 0.5
    return census.pooling([each.rows for each in parts])


def _cautions(table: pd.DataFrame, saved: SavedModel) -> list[str]:
    holds = {
        "unlike batch": marked(table, "unlike_batch").any(),
        "uncalibrated": saved.record["calibration"]["method"] == "none",
        "unverified model": "model_id" not in table or (columns.texts(table, "model_id") == "").all(),
        "leak": saved.record["leakage"] == "leak",
        "simulated": saved.record["simulated"] or marked(table, "simulated").any(),
    }
    return [name for name in holds if holds[name]]


def _rows(census: Census, saved: SavedModel, part: Bin, shares: Shares, cautions: list[str]) -> pd.DataFrame:
    used = int(census.used[part.rows].sum())
    return pd.DataFrame({"class": saved.classes, **vars(shares), "counted": census.counted(part.rows)}).assign(
        galaxies=used, left_out=len(part.rows) - used, caution="; ".join(cautions)
    )


def _with_bins(result: pd.DataFrame, parts: list[Bin], column: str) -> tuple[pd.DataFrame, str]:
    """Return the fractions after the columns that describe their bins, and the name of that with the bins' values."""
    about = pd.DataFrame([(each.name, each.start, each.end) for each in parts], columns=["bin", "bin_start", "bin_end"])
    name = CLASH_PREFIX * (column.lower() in (*result, *about)) + column
    about.insert(1, name, pd.Series([each.value for each in parts]))
    if about["bin_start"].isna().all():
        about = about[["bin", name]]
    return about.loc[about.index.repeat(len(result) // len(parts))].reset_index(drop=True).join(result), name

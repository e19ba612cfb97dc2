"""A model's answers for its held-out galaxies, set beside their truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fusion.model.classes import Classes
from fusion.model.quantities import Quantities
from fusion.model.rows import Rows
from fusion.model.target import Target
from fusion.uncertainty.intervals import Errors
from fusion.uncertainty.labelling import likely_label_errors
from fusion.uncertainty.quality import Outcomes, Scores


@dataclass(frozen=True)
class Judged:
    """The ``table`` with the truth in it, its ``scores``, the ``summary`` of them all, and the dropout ``passes``."""

    table: pd.DataFrame
    scores: Scores
    summary: Mapping[str, Any]
    passes: xr.Dataset


@singledispatch
def judge(target: Target[Any], table: pd.DataFrame, arrays: Mapping[str, np.ndarray], rows: Rows) -> Judged:
    """Score the ``table`` and ``arrays`` that `Target.describe` gave for some ``rows``."""
    raise NotImplementedError(type(target))


@judge.register
def _classes(target: Classes, table: pd.DataFrame, arrays: Mapping[str, np.ndarray], rows: Rows) -> Judged:
    passes = arrays["passes"]
    # On a galaxy unlike its training set, the model is the likelier of the two to be wrong.
    table = table.assign(likely_label_error=likely_label_errors(passes.mean(axis=0), rows) & ~table["unlike_training"])
    outcomes = Outcomes.of(passes.mean(axis=0, dtype=float), table["entropy"].to_numpy(), arrays["sets"], rows.truth)
    summary = {
        **outcomes.summary(np.arange(len(rows)), ranking=True),
        "risk_against_coverage": outcomes.risk_against_coverage(),
        "classes": outcomes.by_group(table["label"]),
    }
    stored = {
        "probability": (("galaxy", "pass", "class"), passes.swapaxes(0, 1)),
        "label": ("galaxy", table["label"].to_numpy(object)),
    }
    return Judged(table, outcomes, summary, xr.Dataset(stored, {"class": np.array(target.names, object)}))


@judge.register
def _quantities(target: Quantities, table: pd.DataFrame, arrays: Mapping[str, np.ndarray], rows: Rows) -> Judged:
    values, weights = target.observed(rows.truth)
    errors = Errors(target.names, values, weights, *(arrays[name] for name in ("estimate", "low", "high", "chance")))
    observed = pd.DataFrame(values, columns=[target.observed_column(name) for name in target.names])
    stored = {
        "estimate": (("galaxy", "pass", "quantity"), arrays["passes"].swapaxes(0, 1)),
        "observed": (("galaxy", "quantity"), values),
        "weight": (("galaxy", "quantity"), weights),
    }
    passes = xr.Dataset(stored, {"quantity": np.array(target.names, object)})
    return Judged(pd.concat([table.drop(columns="label"), observed], axis=1), errors, errors.overall(), passes)

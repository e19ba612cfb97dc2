"""Which of an old model's outputs stand for which of a new survey's classes, answers or values."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.compute.progress import note
from fusion.data.errors import FusionError, examples
from fusion.data.tables.labels import meaning
from fusion.model.classes import Classes
from fusion.model.job import Job
from fusion.model.number import Number
from fusion.model.target import Target
from fusion.model.votes import Votes

# A class that the model lacks cannot be learned and scored from fewer galaxies, and is more likely a typing error.
SMALLEST_NEW_CLASS = 3


@dataclass(frozen=True)
class Outputs:
    """The adapted model's ``target``. ``carried`` is 1 where an old output, by row, is a new one, by column."""

    target: Target[Any]
    carried: FloatArray

    @property
    def unchanged(self) -> bool:
        """Whether they are the old outputs, in their order."""
        return np.array_equal(self.carried, np.eye(len(self.carried)))


def match_outputs(old: Target[Any], job: Job, ids: pd.Index) -> Outputs:
    """Relate a model's outputs to the labels, votes or values of some galaxies, which are of the same kind."""
    new, where = job.target(ids), job.sample.source.path
    if isinstance(old, Number) and isinstance(new, Number):
        if old.logarithm and (least := job.rows(ids, new, 0).truth.min()) <= 0:
            raise FusionError(
                f"{where}: column {new.column!r} goes down to {least:.4g}, but the model predicts the logarithm of "
                f"{old.column!r}, which is positive. Give the same quantity in the same unit."
            )
        return Outputs(replace(old, column=new.column), np.eye(old.outputs))
    if isinstance(old, Votes) and isinstance(new, Votes):
        return Outputs(new, np.equal.outer(np.array(old.names), np.array(new.names)).astype(float))
    assert isinstance(old, Classes)
    labels = job.sample.roster.loc[ids, "label"][~job.sample.groups[ids].duplicated()]
    return match_classes(old, labels, where)


def match_classes(old: Classes, labels: pd.Series, where: object) -> Outputs:
    """Return the model's classes, spelled as the labels are. If the labels have another class, return theirs alone."""
    counts = labels.value_counts().sort_index()
    if len(counts) < 2:
        raise FusionError(
            f"{where}: every label is {counts.index[0]!r}. Adapting needs labels of galaxies drawn at random, in two "
            "or more classes. Label such a sample, or leave the labels empty to see the shift alone."
        )
    spelled = {meaning(name): name for name in counts.index}
    names = [spelled.get(meaning(name), name) for name in old.names]
    unlabelled, added = (
        [name for name in names if name not in counts],
        [name for name in counts.index if name not in names],
    )
    for name in added:
        if counts[name] < SMALLEST_NEW_CLASS:
            close = get_close_matches(name, names, 1)
            raise FusionError(
                f"{where}: {counts[name]} of the labels {'is' if counts[name] == 1 else 'are'} {name!r}, which is none "
                f"of the model's classes ({examples(old.names, 12)}). "
                + (f"If that means {close[0]!r}, correct it. " if close else "")
                + f"A new class needs {SMALLEST_NEW_CLASS} or more galaxies; add some, or leave its labels empty."
            )
    if added:
        dropped = f" No label is {examples(unlabelled, 12)}, which it will no longer predict." * bool(unlabelled)
        note(f"The model lacks {examples(added, 12)}, which it now learns from your labels.{dropped}")
    elif unlabelled:
        note(f"No label is {examples(unlabelled, 12)}. The model still predicts that, but takes it to be rare here.")
    new = (*(name for name in names if name in counts or not added), *added)
    return Outputs(Classes(new), np.equal.outer(np.array(names), np.array(new)).astype(float))

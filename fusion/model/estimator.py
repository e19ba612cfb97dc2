"""The fusion net as a scikit-learn classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fusion.data.arrays import FloatArray
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.data.storage.workdir import open_workdir
from fusion.model.classifier import fit_classifier
from fusion.model.inputs import TABLE_COLUMNS
from fusion.model.job import Job
from fusion.model.parallel import threads_for
from fusion.model.rows import Inputs, Rows

FEWEST_GALAXIES = 5


class FusionClassifier(ClassifierMixin, BaseEstimator):
    """The calibrated fusion net on a matrix in which NaN marks what is unknown.

    Parameters
    ----------
    morphometry, colours
        The columns of each table, by position or name. By default they are those that a DataFrame names as
        `feature_table` does. Every other column is part of the image embedding.
    random_state
        The seed.
    """

    def __init__(
        self,
        morphometry: Sequence[int | str] | None = None,
        colours: Sequence[int | str] | None = None,
        random_state: Any = 42,
    ) -> None:
        self.morphometry, self.colours, self.random_state = morphometry, colours, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _inputs(self, values: FloatArray) -> Inputs:
        return {name: values[:, columns] for name, columns in self.columns_.items()}

    def fit(self, X: Any, y: Any, groups: Any = None) -> FusionClassifier:
        """Train and calibrate. Rows with the same value in ``groups`` are treated as one galaxy."""
        X, y = validate_data(
            self, X, y, dtype=np.float32, ensure_all_finite="allow-nan", ensure_min_samples=FEWEST_GALAXIES
        )
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y must hold at least 2 classes; got 1 class.")
        names, positions = list(getattr(self, "feature_names_in_", [])), range(X.shape[1])
        tables = {}
        for table, usual in TABLE_COLUMNS.items():
            given = getattr(self, table)
            wanted = [name for name in usual if name in names] if given is None else given
            tables[table] = [names.index(each) if isinstance(each, str) else positions[each] for each in wanted]
        image = sorted(set(positions).difference(*tables.values()))
        self.columns_ = {name: columns for name, columns in {"image": image, **tables}.items() if columns}
        rows = Rows(
            self._inputs(X), codes, np.arange(len(X)) if groups is None else pd.factorize(np.asarray(groups))[0]
        )
        seed = int(check_random_state(self.random_state).randint(2**31))
        with threads_for(len(rows)):
            self.classifier_ = fit_classifier(rows, len(self.classes_), seed).classifier
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return calibrated probabilities, the mean of the MC dropout passes, in the order of ``classes_``."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, ensure_all_finite="allow-nan", reset=False)
        return self.classifier_.sample(self._inputs(X)).mean(axis=0, dtype=float)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def feature_table(workdir: str | Path = DEFAULT_WORKDIR) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Return a work folder's inputs as one table, for use with scikit-learn.

    Galaxies that shaped the backbone are left out, as any score on them would leak.

    Parameters
    ----------
    workdir
        The work folder.

    Returns
    -------
    The inputs, the labels, and a group number that rows of one galaxy share, each indexed by id.
    """
    with open_workdir(workdir, create=False) as folder:
        job = Job.for_training(folder, None)
        ids = job.usable.difference(job.seen.index)
    parts = [
        pd.DataFrame(values, ids, TABLE_COLUMNS.get(name) or [f"embedding_{n}" for n in range(values.shape[1])])
        for name, values in job.inputs(ids).items()
    ]
    # The five statistics and the colours keep their places for those who pick columns by position.
    table = pd.concat(parts, axis=1).sort_index(axis=1, key=lambda names: names == "ellipticity", kind="stable")
    return table, job.sample.roster.loc[ids, "label"], job.sample.groups[ids]

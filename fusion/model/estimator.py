"""The fusion net as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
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
from fusion.model.classes import Classes
from fusion.model.classifier import fit_classifier
from fusion.model.fitting import MAX_EPOCHS
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, modalities
from fusion.model.parallel import threads_for
from fusion.model.rows import Inputs, Rows
from fusion.model.sampling import sample_logits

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
    tables
        The same by name, for any modality.
    max_epochs
        Stop training the branches after so many epochs, if they are still improving. 0 gives the linear probes alone.
    """

    def __init__(
        self,
        morphometry: Sequence[int | str] | None = None,
        colours: Sequence[int | str] | None = None,
        random_state: Any = 42,
        tables: Mapping[str, Sequence[int | str]] | None = None,
        max_epochs: int = MAX_EPOCHS,
    ) -> None:
        self.morphometry, self.colours, self.tables = morphometry, colours, tables
        self.random_state, self.max_epochs = random_state, max_epochs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _columns(self) -> dict[str, list[int]]:
        """Return by modality the positions of its columns."""
        names, positions = list(getattr(self, "feature_names_in_", [])), range(self.n_features_in_)
        given, tables = {"morphometry": self.morphometry, "colours": self.colours, **(self.tables or {})}, {}
        if unknown := given.keys() - modalities().keys():
            raise ValueError(f"tables may name {', '.join(modalities())}; got {', '.join(sorted(unknown))}.")
        for table, modality in modalities().items():
            if (wanted := given.get(table)) is None:
                wanted = [name for name in modality.columns if name in names]
            tables[table] = [names.index(each) if isinstance(each, str) else positions[each] for each in wanted]
        image = sorted(set(positions).difference(*tables.values()))
        return {name: columns for name, columns in {IMAGE: image, **tables}.items() if columns}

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
        if self.max_epochs not in range(MAX_EPOCHS + 1):
            raise ValueError(f"max_epochs must be a whole number from 0 to {MAX_EPOCHS}; got {self.max_epochs!r}.")
        self.columns_ = self._columns()
        groups = np.arange(len(X)) if groups is None else pd.factorize(np.asarray(groups))[0]
        rows = Rows(self._inputs(X), Classes(tuple(map(str, self.classes_))), codes, groups)
        seed = int(check_random_state(self.random_state).randint(2**31))
        with threads_for(len(rows)):
            self.classifier_ = fit_classifier(rows, seed, max_epochs=self.max_epochs).classifier
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return calibrated probabilities, the mean of the MC dropout passes, in the order of ``classes_``."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, ensure_all_finite="allow-nan", reset=False)
        logits = sample_logits(self.classifier_.net, self._inputs(X))
        return self.classifier_.calibration.probabilities(logits).mean(axis=0, dtype=float)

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
        job = Job.for_training(folder)
        ids = job.usable.difference(job.seen.index)
    tables = [
        pd.DataFrame(values, ids, job.columns.get(name) or [f"embedding_{n}" for n in range(values.shape[1])])
        for name, values in job.inputs(ids).items()
    ]
    # The five statistics and the colours keep their places for those who pick columns by position.
    table = pd.concat(tables, axis=1).sort_index(axis=1, key=lambda names: names == "ellipticity", kind="stable")
    return table, job.sample.roster.loc[ids, "label"], job.sample.groups[ids]

"""What a model predicts. Training and prediction know of it only through `Target`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.model.posterior import Belief
from fusion.model.probe import Probe

# Takes the net's outputs for some rows, and which rows those are.
type Loss = Callable[[Tensor, Tensor | slice], Tensor]
type Frequencies = Mapping[str, float] | str | None


@dataclass(frozen=True)
class Coverage:
    """How often an answer must hold the truth: over all galaxies or ``by_class``, and for what class frequencies."""

    share: float = 0.9
    by_class: bool = False
    frequencies: FloatArray | None = None


class Target[Calibrated](ABC):
    """One kind of answer: the net's head, its loss, its calibration, its metrics and its output columns.

    ``truth`` has a row a galaxy, and ``logits`` are the net's outputs, shaped (passes, galaxies, `outputs`).
    ``calibration_type`` is a dataclass of arrays, which are stored with the net's weights. A target that
    is ``stacked`` has its probe refined by a `StackedNet`.
    """

    calibration_type: type[Calibrated]
    stacked = False

    @property
    @abstractmethod
    def headline(self) -> Sequence[str]:
        """The few output columns that sum up an answer."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The width of the net's head."""

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """Return the entries of ``model.json`` from which this target is made again."""

    @abstractmethod
    def truth(self, galaxies: pd.DataFrame) -> np.ndarray:
        """Return what is to be predicted for some rows of a table of labels, votes or values."""

    @abstractmethod
    def strata(self, truth: np.ndarray) -> IntArray:
        """Number the kinds of galaxy that folds share out evenly, and that the novelty tests treat alike."""

    @abstractmethod
    def probe(self, read: Callable[[IntArray], FloatArray], truth: np.ndarray, groups: IntArray) -> Probe:
        """Fit a linear head to the values that ``read`` gives for some row numbers."""

    @abstractmethod
    def loss(self, truth: np.ndarray) -> Loss:
        """Return what training minimises on these galaxies."""

    def likelihood(self, truth: np.ndarray) -> Loss:
        """Return the mean negative log likelihood, with no galaxy weighted above another."""
        return self.loss(truth)

    def belief(self, belief: Belief, logits: FloatArray, truth: np.ndarray) -> Belief:
        """Fit a posterior of the outputs to this target, given those of galaxies that were left out."""
        return belief

    @abstractmethod
    def calibrate(self, logits: FloatArray, truth: np.ndarray, sample: np.ndarray) -> Calibrated:
        """Calibrate on held-out galaxies, for galaxies like those whose truth is ``sample``."""

    def calibrate_among(
        self, logits: FloatArray, truth: np.ndarray, known: np.ndarray, sampled: BoolArray
    ) -> Calibrated:
        """Calibrate a net that learned from ``known`` truths, of which only the ``sampled`` are a fair sample."""
        return self.calibrate(logits, truth, known[sampled])

    def recalibrate(self, logits: FloatArray, truth: np.ndarray) -> Calibrated:
        """Calibrate a model that was fitted by its `likelihood`, on its own galaxies as each was left out."""
        return self.calibrate(logits, truth, truth)

    def softened(self, calibration: Calibrated, logits: FloatArray) -> tuple[Calibrated, dict[str, float]]:
        """Make a calibration less sure of another survey's galaxies if their logits call for it, and say how much."""
        return calibration, {}

    @abstractmethod
    def about(self, calibration: Calibrated) -> dict[str, float]:
        """Return the figures of a calibration that are reported beside the scores."""

    @abstractmethod
    def metrics(
        self, folds: Sequence[tuple[BoolArray, Calibrated, FloatArray]], truth: np.ndarray, exposure: np.ndarray
    ) -> dict[str, Any]:
        """Score held-out galaxies. Each fold has which of them it held out, its calibration and their logits.

        ``exposure`` says whether each galaxy "trained" the backbone, "selected" it or was "unseen".
        """

    @abstractmethod
    def outcomes(self, logits: FloatArray, truth: np.ndarray) -> np.ndarray:
        """Return what an ablation keeps of an uncalibrated net's answers, as a record for each galaxy."""

    @abstractmethod
    def coverage(self, share: float, by_class: bool = False, frequencies: Frequencies = None) -> Coverage:
        """Check the options of a prediction against this target."""

    @abstractmethod
    def marks(self, calibration: Calibrated, coverage: Coverage) -> dict[str, Any]:
        """Return what a table of predictions records of this target."""

    def assumptions(self, coverage: Coverage) -> dict[str, str]:
        """Return any columns that say what a prediction took for granted."""
        return {}

    @abstractmethod
    def describe(
        self, calibration: Calibrated, logits: FloatArray, unlike: BoolArray, coverage: Coverage
    ) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        """Return the output columns, and by name the arrays behind them.

        Nothing is promised for a galaxy that is ``unlike`` the training set, so its answer must rule nothing out.
        """

    @abstractmethod
    def with_gaps(self, table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
        """Return the output columns with a row for each of ``ids``, blank for galaxies that have no answer."""

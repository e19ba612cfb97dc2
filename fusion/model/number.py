"""A column of numbers as a target: a value and its interval."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.probe import Probe
from fusion.model.quantities import Quantities
from fusion.model.regression import Reader, mixed, regress
from fusion.model.target import Loss

# Positive values that span this factor and are this skewed, as masses and luminosities do, are fitted in logarithms.
LOG_SPAN, LOG_SKEW = 30, 2
# The logarithm of the estimated error, in units of the values' scatter, stays within this.
LOG_LIMITS = (-5.0, 3.0)


@dataclass(frozen=True)
class Number(Quantities):
    """The values of a ``column``, which the net sees less ``centre`` and over ``scale``, after any ``logarithm``.

    The truth is shaped (galaxies, 1). The net's outputs are a Gaussian's mean and the logarithm of its width.
    """

    column: str
    centre: float = 0.0
    scale: float = 1.0
    logarithm: bool = False

    @classmethod
    def of(cls, column: str, values: FloatArray) -> Number:
        """Choose the units in which some values, not all equal, are of order 1."""
        low, high = np.quantile(values, [0.02, 0.98])
        # Imported here, as it takes half a second that a prediction has no need of.
        from scipy.stats import skew

        logarithm = bool(values.min() > 0 and high > LOG_SPAN * low and skew(values / values.max()) > LOG_SKEW)
        values = np.log(values) if logarithm else values
        return cls(column, float(values.mean()), float(values.std()) or 1.0, logarithm)

    @property
    def names(self) -> Sequence[str]:
        return [self.column]

    @property
    def outputs(self) -> int:
        return 2

    def record(self) -> dict[str, Any]:
        return {"number": asdict(self)}

    def truth(self, galaxies: pd.DataFrame) -> FloatArray:
        values: FloatArray = galaxies[[self.column]].to_numpy(float)
        return values

    def columns(self, name: str) -> tuple[str, str, str]:
        return "value", "low", "high"

    def observed(self, truth: FloatArray) -> tuple[FloatArray, FloatArray]:
        return truth, np.isfinite(truth).astype(float)

    def loss(self, truth: FloatArray) -> Loss:
        values = torch.tensor(self.even(truth[:, 0]), dtype=torch.float32)

        def loss(logits: Tensor, rows: Tensor | slice) -> Tensor:
            log_width = logits[:, 1].clamp(*LOG_LIMITS)
            return (((values[rows] - logits[:, 0]) / log_width.exp()).square() / 2 + log_width).mean()

        return loss

    def probe(self, read: Reader, truth: FloatArray, groups: IntArray) -> Probe:
        values = self.even(truth)
        probe = regress(read, values, np.ones(len(values)), groups)
        log_width = np.log(np.square(probe.left_out - values).mean() + np.exp(2 * LOG_LIMITS[0])) / 2
        return mixed([probe], np.array([[1.0, 0.0]]), np.array([0, log_width]))

    def passes(self, logits: FloatArray) -> FloatArray:
        return self.uneven(logits[..., :1].astype(float))

    def variance(self, logits: FloatArray, voters: float) -> FloatArray:
        return np.exp(2 * logits[..., 1:].clip(*LOG_LIMITS)).mean(axis=0)

    def even(self, values: FloatArray) -> FloatArray:
        return ((np.log(values) if self.logarithm else values) - self.centre) / self.scale

    def uneven(self, values: FloatArray) -> FloatArray:
        values = values * self.scale + self.centre
        return np.exp(values.clip(-700, 700)) if self.logarithm else values

    def limits(self, sample: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        return sample.min(axis=0), sample.max(axis=0), 0.0

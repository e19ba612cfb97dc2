"""Labelled galaxies as arrays. Ids, file names and positions never get this far."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray

MODALITIES = ("image", "morphometry", "colours")
# Values by modality, each shaped (galaxies, width), NaN where unknown.
Inputs = Mapping[str, FloatArray]


@dataclass(frozen=True)
class Rows:
    """``inputs``, class ``codes`` and the ``groups`` of rows that are one galaxy.

    ``looks`` serves only to recognise inputs unlike these, and is None where there are no cutouts.
    """

    inputs: Inputs
    codes: IntArray
    groups: IntArray
    looks: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: BoolArray | IntArray) -> "Rows":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Rows(inputs, self.codes[rows], self.groups[rows], None if self.looks is None else self.looks[rows])

    def only(self, modalities: Iterable[str]) -> "Rows":
        """Return these galaxies with some of their modalities."""
        return replace(self, inputs={name: self.inputs[name] for name in modalities})


def withheld(inputs: Inputs, name: str) -> Inputs:
    """Return the inputs with every value of one modality unknown."""
    return {**inputs, name: np.full_like(inputs[name], np.nan)}

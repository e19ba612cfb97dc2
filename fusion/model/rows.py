"""Labelled galaxies as arrays. Ids, file names and positions never get this far."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.model.modalities.registry import BranchSettings, branches

if TYPE_CHECKING:
    from fusion.model.target import Target

# Rows worked on at once, so that a large sample is never copied whole.
BLOCK = 4096

Selection = BoolArray | IntArray | slice


@dataclass(frozen=True)
class Picked:
    """The rows at ``places`` of some ``values``, copied only when they are read as an array or sent to a process."""

    values: FloatArray
    places: IntArray

    @classmethod
    def of(cls, values: FloatArray | Picked) -> Picked:
        """Return all the rows."""
        return values if isinstance(values, Picked) else cls(values, np.arange(len(values)))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self), self.values.shape[1]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Selection) -> Picked:
        return Picked(self.values, self.places[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self.values[self.places], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Picked.of, (np.asarray(self),)


# Values by modality, each shaped (galaxies, width), NaN where unknown.
Inputs = Mapping[str, FloatArray]
Stored = Mapping[str, FloatArray | Picked]


@dataclass(frozen=True)
class Rows:
    """``stored`` values, the ``truth`` of a ``target``, and the ``groups`` of rows that are one galaxy.

    A selection copies no values. ``looks`` serves only to recognise inputs unlike these, and is None where there are no
    cutouts. The ``branches`` travel with the rows, as another process may not know every modality.
    ``picked`` marks any that were chosen for their looks, and so cannot calibrate.
    """

    stored: Stored
    target: Target[Any]
    truth: np.ndarray
    groups: IntArray
    looks: FloatArray | None = None
    branches: Mapping[str, BranchSettings] = field(default_factory=branches)
    picked: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Selection) -> Rows:
        stored = {name: Picked.of(values)[rows] for name, values in self.stored.items()}
        looks = None if self.looks is None else self.looks[rows]
        picked = None if self.picked is None else self.picked[rows]
        return replace(
            self, stored=stored, truth=self.truth[rows], groups=self.groups[rows], looks=looks, picked=picked
        )

    @property
    def sampled(self) -> BoolArray:
        """Which galaxies are a fair sample of those that the model will meet."""
        return np.ones(len(self), bool) if self.picked is None else ~self.picked

    @property
    def strata(self) -> IntArray:
        """The kind of each galaxy, such as its class."""
        return self.target.strata(self.truth)

    @property
    def inputs(self) -> Inputs:
        """The values as arrays, which may be a new copy each time."""
        return {name: np.asarray(values) for name, values in self.stored.items()}

    def only(self, modalities: Iterable[str]) -> Rows:
        """Return these galaxies with some of their modalities."""
        return replace(self, stored={name: self.stored[name] for name in modalities})

    def in_blocks(self) -> Iterator[Rows]:
        """Yield these galaxies in order, few enough at a time for their `inputs` to be cheap."""
        return (self[block] for block in blocks(len(self)))

    def at_most(self, count: int) -> Rows:
        """Return all of these galaxies, or a fixed draw of so many."""
        return self[drawn(len(self), count)]


def withheld(inputs: Stored, name: str) -> Stored:
    """Return the inputs with every value of one modality unknown."""
    return {**inputs, name: np.full(inputs[name].shape, np.nan, np.float32)}


def blocks(count: int, size: int = BLOCK) -> Iterator[slice]:
    """Yield slices that cover ``count`` rows."""
    return (slice(start, start + size) for start in range(0, count, size))


def drawn(count: int, most: int) -> IntArray:
    """Return in order the numbers of all of ``count`` rows, or of a fixed draw of ``most``."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])

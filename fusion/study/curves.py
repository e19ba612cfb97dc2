"""Learning curves: would more labels help?"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.splits.scores import bootstrap
from fusion.study.comparisons import has_learned, tally

EXPONENTS = np.geomspace(0.05, 2, 40)
FEWEST_FRACTIONS, FEWEST_GALAXIES = 3, 20
# A question has saturated if twice the labels would surely add less accuracy than this, as the last doubling did.
WORTHWHILE = 0.01


@dataclass(frozen=True)
class PowerLaw:
    """Accuracy = ``ceiling`` − ``deficit`` × size^(−``exponent``), with size 1 for the largest training set."""

    ceiling: float
    deficit: float
    exponent: float

    @classmethod
    def fit(cls, sizes: FloatArray, accuracy: FloatArray) -> PowerLaw:
        """Fit by least squares, with a ceiling of at most 1."""
        x = sizes ** -EXPONENTS[:, None]
        centred = x - x.mean(axis=1, keepdims=True)
        slope = centred @ accuracy / (centred**2).sum(axis=1)
        ceiling = np.minimum(accuracy.mean() - slope * x.mean(axis=1), 1)
        deficit = (x * (ceiling[:, None] - accuracy)).sum(axis=1) / (x**2).sum(axis=1)
        best = ((ceiling[:, None] - deficit[:, None] * x - accuracy) ** 2).sum(axis=1).argmin()
        return cls(ceiling[best], deficit[best], EXPONENTS[best])

    def __call__(self, sizes: FloatArray) -> FloatArray:
        return self.ceiling - self.deficit * sizes**-self.exponent

    @property
    def gain(self) -> float:
        """The accuracy that twice the largest training set would add."""
        return self.deficit * (1 - 2**-self.exponent)


@dataclass(frozen=True)
class Curve:
    """The ``accuracy`` at each fraction, the fitted ``law``, the 95% ``interval`` of its gain, and a ``verdict``."""

    accuracy: FloatArray
    law: PowerLaw
    interval: tuple[float, float]
    verdict: str


def augmented(results: xr.Dataset) -> xr.Dataset:
    """Leave out the configuration None, unless it is the only one."""
    names = list(results["augmentation"].values)
    return results.sel(augmentation=[name for name in names if name != "None"] or names)


def learning_curve(results: xr.Dataset, question: str | None) -> Curve | None:
    """Fit the mean accuracy of the augmented cells on a question, or on all. None if the grid or test is too small."""
    hits, trials = tally(augmented(results), question)
    if results.sizes["fraction"] < FEWEST_FRACTIONS or (trials > 0).sum() < FEWEST_GALAXIES:
        return None
    used = trials.values > 0
    runs = hits.stack(run=("augmentation", "seed")).transpose("fraction", "run", "galaxy").values[..., used]
    runs, weights = runs.astype(np.float32), trials.values[used]
    sizes, rng = (results["training_galaxies"] / results["training_galaxies"].max()).values, np.random.default_rng(0)
    learned = [has_learned(augmented(results).isel(fraction=place), question) for place in range(len(sizes))]
    # A power law describes a model that has begun to learn. A point on the baseline would make the rest look flat.
    fitted = slice(min(int(np.argmax(learned)), len(sizes) - FEWEST_FRACTIONS), None)

    def gain(rows: IntArray) -> float:
        # Trained models are redrawn as well as galaxies, since another run would have ended elsewhere.
        scores = runs @ np.bincount(rows, minlength=len(weights)).astype(np.float32) / weights[rows].sum()
        redrawn = np.take_along_axis(scores, rng.integers(scores.shape[1], size=scores.shape), axis=1)
        return PowerLaw.fit(sizes[fitted], redrawn.mean(axis=1)[fitted]).gain

    accuracy = runs.sum(axis=2, dtype=float).mean(axis=1) / weights.sum()
    low, high = bootstrap(gain, len(weights))
    last_doubling = (accuracy[-1] - accuracy[-2]) / np.log2(sizes[-1] / sizes[-2])
    # A model that only gives the commonest answer has a flat curve too, but has not run out of things to learn.
    if not learned[-1]:
        verdict = "not learned yet"
    else:
        verdict = "saturated" if max(high, last_doubling) < WORTHWHILE else "still rising" if low > 0 else "cannot tell"
    return Curve(accuracy, PowerLaw.fit(sizes[fitted], accuracy[fitted]), (low, high), verdict)

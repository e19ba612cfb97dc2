"""Check the error bars against the true scatter of simulated galaxies observed many times.

python benchmarks/morphometry_errors.py [--galaxies N] [--observations N]
"""

import argparse

import numpy as np
import pandas as pd
from scipy import ndimage

from fusion.data.images.cutout import Cutout
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import CLASSES, NOISE, simulate_galaxy
from fusion.morphometry import STATISTICS, MorphometrySettings, measure_cutout

SIZE = 128
WITH_ERRORS = 2
CASES = {"linear": (1, 0.0), "linear, 3× the noise": (3, 0.0), "linear, correlated": (1, 0.7), "display": (1, 0.0)}


def observe(flux: np.ndarray, case: str, rng: np.random.Generator) -> Cutout:
    """Return the galaxy under a new draw of the sky's noise."""
    depth, correlation = CASES[case]
    noise = ndimage.gaussian_filter(rng.standard_normal(flux.shape), (correlation, correlation, 0), mode="wrap")
    noisy = flux + noise / noise.std() * depth * NOISE
    return Cutout(legacy_rgb(noisy)) if case == "display" else Cutout(noisy[..., 1:2], True, ("r",))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--galaxies", type=int, default=40)
    parser.add_argument("--observations", type=int, default=30)
    arguments = parser.parse_args()
    rng, settings = np.random.default_rng(0), MorphometrySettings(resamples=30)
    models = [simulate_galaxy(CLASSES[k % len(CLASSES)], rng, SIZE, noise=False) for k in range(arguments.galaxies)]
    for case in CASES:
        ratios, covered = [], []
        for model in models:
            repeats = [measure_cutout(observe(model.flux, case, rng)).as_row() for _ in range(arguments.observations)]
            truth = pd.DataFrame(repeats)[list(STATISTICS)]
            for _ in range(WITH_ERRORS):
                result = measure_cutout(observe(model.flux, case, rng), settings)
                errors = pd.Series(result.errors)
                ratios.append(errors / truth.std())
                covered.append((truth.mean() - [getattr(result, key) for key in STATISTICS]).abs() / errors)
        pulls = pd.DataFrame(covered)
        summary = {"median error / true scatter": pd.DataFrame(ratios).median()}
        summary |= {f"within {k}σ": (pulls <= k).sum() / pulls.count() for k in (1, 2)}
        print(f"\nSimulated, {case}\n{pd.DataFrame(summary).T.round(2).to_string()}")


if __name__ == "__main__":
    main()

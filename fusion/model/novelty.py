"""How unlike the training galaxies an embedding is."""

from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import FloatArray

# The share of ordinary new galaxies that is flagged.
FALSE_ALARMS = 0.02
# Added to the covariance of the standardised embeddings, whose small eigenvalues a small sample cannot measure.
SHRINKAGE = 0.1


@dataclass(frozen=True)
class Novelty:
    """A Mahalanobis distance, scaled so that all but `FALSE_ALARMS` of ordinary galaxies lie below 1."""

    mean: FloatArray
    whitening: FloatArray

    @classmethod
    def fit(cls, embeddings: FloatArray, unseen: FloatArray) -> "Novelty":
        """Fit distinct training galaxies. ``unseen`` has embeddings of galaxies that the backbone did not train on."""
        embeddings = embeddings.astype(float)
        count, mean, scale = len(embeddings), embeddings.mean(axis=0), embeddings.std(axis=0) + 1e-9
        scaled = (embeddings - mean) / scale
        spectrum, axes = np.linalg.eigh(scaled.T @ scaled / count)
        whitening = axes / np.sqrt(spectrum + SHRINKAGE) / scale[:, None]
        # A training galaxy looks closer than a new one. This is its squared distance from a fit without it.
        inside = cls(mean, whitening)(embeddings) ** 2
        grown = count / max(count - 1, 1)
        left_out = grown * inside / np.maximum(1 - grown * inside / count, 1e-9)
        limit = np.sqrt(np.quantile(left_out, 1 - FALSE_ALARMS))
        if len(unseen):
            limit = max(limit, np.quantile(cls(mean, whitening)(unseen), 1 - FALSE_ALARMS))
        return cls(mean.astype(np.float32), np.ascontiguousarray(whitening / max(limit, 1e-9), np.float32))

    def __call__(self, embeddings: FloatArray) -> FloatArray:
        """Return each embedding's distance; above 1 it is unlike the training set."""
        return np.linalg.norm((embeddings - self.mean) @ self.whitening, axis=1)

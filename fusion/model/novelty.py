"""How unlike the training galaxies an input is: in its embedding, its extent, or its sky."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.fingerprint import SIDE, thumbnail
from fusion.model.rows import Picked, blocks

# The three tests, and the shares of ordinary galaxies that the first two flag.
REASONS = ("embedding", "compact", "sky")
EMBEDDING_ALARMS, COMPACT_ALARMS = 0.01, 0.02
# Added to the covariance of the standardised embeddings, whose small eigenvalues a small sample cannot measure.
SHRINKAGE = 0.1
# A source ends where it has fallen to this share of its central brightness.
EDGE_LEVEL = 0.15
# The sky may stray from the middle of its usual range by this many widths of that range.
SKY_WIDTHS = 2.5
DIRECTIONS, STEPS = 24, 160


def _look(grey: FloatArray) -> tuple[float, float]:
    polar = cv2.warpPolar(grey, (STEPS, DIRECTIONS), ((SIDE - 1) / 2,) * 2, (SIDE - 2) / 2, cv2.INTER_LINEAR)
    sky = float(np.median(polar[:, STEPS * 2 // 3 :: 4]))
    # The fainter of two opposite directions ignores a neighbour, and the brightest such pair is the major axis.
    profile = np.minimum.accumulate(np.minimum(*np.split(polar - sky, 2)).max(axis=0))
    edge = np.interp(-EDGE_LEVEL * profile[0], -profile, np.arange(STEPS)) if profile[0] > 0 else 0
    return max(float(edge), 1) / STEPS, sky


def looks(fingerprints: Iterable[bytes]) -> FloatArray:
    """Return for each cutout the central source's extent, as a share of half the side, and the sky's grey level.

    An embedding tells neither well: to it a star is a small round galaxy, and one survey's galaxy much like another's.
    """
    return np.array([_look(thumbnail(each)) if each else (np.nan, np.nan) for each in fingerprints]).reshape(-1, 2)


@dataclass(frozen=True)
class Novelty:
    """A Mahalanobis distance, and ``limits`` on looks: the least extent, and the sky's middle and tolerance."""

    mean: FloatArray
    whitening: FloatArray
    limits: FloatArray

    @classmethod
    def fit(cls, embeddings: FloatArray, usual: FloatArray, unseen: FloatArray | Picked) -> Novelty:
        """Fit the embeddings and `looks` of distinct training galaxies.

        ``unseen`` has embeddings of galaxies that did not train the backbone, which can lie further out.
        """
        embeddings = np.nan_to_num(embeddings.astype(float), copy=False)
        count, mean, scale = len(embeddings), embeddings.mean(axis=0), embeddings.std(axis=0) + 1e-9
        scaled = (embeddings - mean) / scale
        spectrum, axes = np.linalg.eigh(scaled.T @ scaled / count)
        whitening = axes / np.sqrt(spectrum + SHRINKAGE) / scale[:, None]
        # A training galaxy looks closer than a new one. This is its squared distance from a fit without it.
        inside = _distance(embeddings, mean, whitening) ** 2 * count / max(count - 1, 1)
        limit = np.sqrt(np.quantile(inside / np.maximum(1 - inside / count, 1e-9), 1 - EMBEDDING_ALARMS))
        if len(unseen):
            limit = max(limit, np.quantile(_distance(unseen, mean, whitening), 1 - EMBEDDING_ALARMS))
        limits, known = np.full(3, np.nan), usual[np.isfinite(usual).all(axis=1)]
        if len(known):
            low, high = np.quantile(known[:, 1], [0.02, 0.98])
            limits[:] = np.quantile(known[:, 0], COMPACT_ALARMS), (low + high) / 2, SKY_WIDTHS * max(high - low, 2)
        return cls(mean.astype(np.float32), (whitening / max(limit, 1e-9)).astype(np.float32), limits)

    def __call__(self, embeddings: FloatArray | Picked, seen: FloatArray) -> tuple[FloatArray, list[str]]:
        """Return each input's novelty, above 1 if it is unlike the training set, and then the test it failed."""
        least, middle, tolerance = self.limits
        tests = [
            _distance(embeddings, self.mean, self.whitening),
            least / seen[:, 0],
            abs(seen[:, 1] - middle) / tolerance,
        ]
        scores = np.nan_to_num(np.transpose(tests))
        return scores.max(axis=1), [REASONS[row.argmax()] if row.max() > 1 else "" for row in scores]


def _distance(embeddings: FloatArray | Picked, mean: FloatArray, whitening: FloatArray) -> FloatArray:
    distances = np.empty(len(embeddings))
    for rows in blocks(len(embeddings)):
        distances[rows] = np.linalg.norm((np.nan_to_num(np.asarray(embeddings[rows])) - mean) @ whitening, axis=1)
    return distances

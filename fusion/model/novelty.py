"""How unlike the training galaxies an input is, and whether a batch as a whole is unlike them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize import nnls

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.looks import beyond, class_ceiling, filling
from fusion.model.rows import BLOCK, Picked, blocks, drawn

REASONS = ("embedding", "compact", "sky")
# The share of ordinary galaxies that the embedding test flags, given enough training galaxies to count it.
EMBEDDING_ALARMS = 0.01
# However few they are, it flags less than this share with this confidence, if distances are log-normal.
MOST_ALARMS, CONFIDENCE = 0.025, 0.95
# So many mean variances are added to the covariance, whose small eigenvalues a small sample cannot measure.
SHRINKAGE = 1.0
# The frame of a galaxy that fills its cutout shows the cutout's edge. Its distance may be so many times the limit.
FILLED, FILLED_ALLOWANCE = (0.4, 0.8), (1, 1.3)
FEWEST_IN_BATCH = 5
# A batch is unlike the training set if more than this share of it is flagged, at this significance.
FLAGGED_SHARE, SIGNIFICANCE = 0.25, 0.001
# It is also if its mean is this far from every mix of the classes, in squared distances of a typical galaxy, and so
# many times as far as sampling would put it.
LEAST_SHIFT, TIMES_CHANCE = 0.07, 2.5


@dataclass(frozen=True)
class Novelty:
    """What the training galaxies are like.

    Attributes
    ----------
    mean, triangle
        The mean and the `whitening` take an embedding to where its length is its Mahalanobis distance, and above 1 it
        is flagged. That matrix is triangular, and only its lower half is stored.
    limits
        The `usual_limits` of size and sky.
    centres, counts
        Each class's mean there, and the number of galaxies behind it. With none, no shift of a batch is sought.
    spread
        The mean squared distance of a galaxy that was not trained on.
    slack
        A test flags nothing until it is this many times past its limit.
    """

    mean: FloatArray
    triangle: FloatArray
    limits: FloatArray
    centres: FloatArray
    counts: IntArray
    spread: float
    slack: float = 1.0

    @property
    def knows_classes(self) -> bool:
        """Whether it has the classes' means, without which no `shift` can be measured."""
        return bool(len(self.counts) and self.spread > 0)

    @cached_property
    def whitening(self) -> FloatArray:
        """The whole matrix."""
        matrix = np.zeros((len(self.mean),) * 2, np.float32)
        matrix[np.tril_indices_from(matrix)] = self.triangle
        return matrix

    @classmethod
    def fit(cls, embeddings: FloatArray, codes: IntArray, limits: FloatArray, unseen: FloatArray | Picked) -> Novelty:
        """Fit the embeddings and class codes of distinct training galaxies, whose `usual_limits` are given.

        ``unseen`` has embeddings of galaxies that did not train the backbone, which can lie further out.
        """
        embeddings = np.nan_to_num(embeddings.astype(float), copy=False)
        count, mean = len(embeddings), embeddings.mean(axis=0)
        centred = embeddings - mean
        covariance = centred.T @ centred / count
        covariance += (SHRINKAGE * np.trace(covariance) / max(len(mean), 1) + 1e-12) * np.eye(len(mean))
        whitening = np.linalg.cholesky(np.linalg.inv(covariance))
        whitened, others = centred @ whitening, max(count - 1, 1)
        # A training galaxy looks closer than a new one. This is its distance from a fit without it.
        inside = np.square(whitened).sum(axis=1)
        distances = count / others * np.sqrt(inside / np.maximum(1 - inside / others, 1e-9))
        samples = [distances, _distance(unseen, mean, whitening)] if len(unseen) >= FEWEST_IN_BATCH else [distances]
        limit = max(*map(_upper_limit, samples), class_ceiling(distances, codes))
        spread = max(np.square(each).mean() for each in samples)
        present, counts = np.unique(codes, return_counts=True)
        centres = np.array([whitened[codes == code].mean(axis=0) for code in present])
        mean, whitening, centres = (each.astype(np.float32) for each in (mean, whitening / limit, centres / limit))
        return cls(mean, whitening[np.tril_indices_from(whitening)], limits, centres, counts, spread / limit**2)

    def __call__(self, embeddings: FloatArray | Picked, seen: FloatArray) -> tuple[FloatArray, list[str]]:
        """Return each input's novelty, above 1 if it is unlike the training set, and then the test it failed."""
        tests = [_distance(embeddings, self.mean, self.whitening), *beyond(self.limits, seen)]
        scores = np.nan_to_num(np.transpose(tests))
        allowed = np.full(scores.shape, self.slack)
        allowed[:, 0] *= np.interp(filling(seen), FILLED, FILLED_ALLOWANCE)
        # What is allowed beyond a limit scores 1.
        scores = np.minimum(scores, np.maximum(scores / allowed, 1))
        return scores.max(axis=1), [REASONS[row.argmax()] if row.max() > 1 else "" for row in scores]

    def of_batch(self, embeddings: FloatArray | Picked, flagged: int) -> str:
        """Say how a batch of which so many are flagged is unlike the training set, or return "" if it is not."""
        count = len(embeddings)
        if special.bdtrc(flagged - 1, count, FLAGGED_SHARE) < SIGNIFICANCE:
            return f"{flagged / count:.0%} of it is flagged, as with another survey, another stretch or much junk"
        if count >= FEWEST_IN_BATCH and self.knows_classes:
            shift, chance = self.shift(embeddings)
            if shift > max(LEAST_SHIFT + chance, TIMES_CHANCE * chance):
                return (
                    "its embeddings are those of no mix of the training classes, as with blurred or noisier images, "
                    "another survey or galaxies of another kind"
                )
        return ""

    def shift(self, embeddings: FloatArray | Picked) -> tuple[float, float]:
        """Return the squared distance of a batch's mean from the nearest mix of the classes, and that due to sampling.

        Both are in units of ``spread``. Any mix is allowed, as a survey's class frequencies are not the training set's.
        """
        whitened = _whitened(embeddings[drawn(len(embeddings), BLOCK)], self.mean, self.whitening).astype(float)
        offsets = self.centres - whitened.mean(axis=0)
        # Scaled to sum to 1, the solution of this least-squares problem is the hull's nearest point to the origin.
        shares = nnls(np.vstack([offsets.T, np.ones(len(offsets))]), np.append(np.zeros(offsets.shape[1]), 1))[0]
        shares /= shares.sum()
        scatter = max(whitened.var(axis=0, ddof=1).sum() / self.spread, 1)
        chance = scatter / len(whitened) + (shares**2 / self.counts).sum()
        return np.square(shares @ offsets).sum() / self.spread, chance


def _upper_limit(distances: FloatArray) -> float:
    """Return the greater of a conformal limit, which needs 99 distances, and a tolerance limit, which needs two."""
    logs, count = np.sort(np.log(np.maximum(distances, 1e-9))), len(distances)
    if count < 2:
        return np.inf
    widths = special.nctdtrit(count - 1, -special.ndtri(MOST_ALARMS) * count**0.5, CONFIDENCE) / count**0.5
    conformal = logs[-max(int(EMBEDDING_ALARMS * (count + 1)), 1)]
    return float(np.exp(max(conformal, logs.mean() + widths * logs.std(ddof=1))))


def _whitened(embeddings: FloatArray | Picked, mean: FloatArray, whitening: FloatArray) -> FloatArray:
    return (np.nan_to_num(np.asarray(embeddings)) - mean) @ whitening


def _distance(embeddings: FloatArray | Picked, mean: FloatArray, whitening: FloatArray) -> FloatArray:
    distances = np.empty(len(embeddings))
    for rows in blocks(len(embeddings)):
        distances[rows] = np.linalg.norm(_whitened(embeddings[rows], mean, whitening), axis=1)
    return distances

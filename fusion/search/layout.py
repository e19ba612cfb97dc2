"""A map of a sample, on which galaxies that look alike lie together."""

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.search.space import Space

# So many galaxies are laid out by t-SNE, on so many components. Each of the rest goes among a few of those.
LANDMARKS, COMPONENTS, NEIGHBOURS = 2000, 30, 5
BLOCK_ROWS, FEWEST_FOR_TSNE = 4096, 10


def tsne(vectors: FloatArray) -> FloatArray:
    """Return the t-SNE of a few thousand short vectors, in two dimensions."""
    from sklearn.manifold import TSNE

    options = {"max_iter": 400, "init": "random", "angle": 0.8, "random_state": 0}
    return np.asarray(TSNE(perplexity=min(30, len(vectors) / 4), **options).fit_transform(vectors))


def _among(vectors: FloatArray, landmarks: FloatArray, places: FloatArray) -> FloatArray:
    """Place each vector at a weighted mean of the places of its nearest landmarks."""
    closeness = vectors @ landmarks.T - (landmarks**2).sum(axis=1) / 2
    rows, nearest = np.arange(len(vectors)), []
    for _ in range(NEIGHBOURS):
        nearest.append(best := closeness.argmax(axis=1))
        closeness[rows, best] = -np.inf
    around = places[nearest]
    weights = 1 / (((landmarks[nearest] - vectors) ** 2).sum(axis=2) + 1e-9)
    # A mean with a landmark far from the nearest would fall in the empty space between two groups.
    weights *= np.exp(-(((around - around[0]) / (0.05 * np.ptp(places) + 1e-9)) ** 2).sum(axis=2))
    return np.asarray((around * weights[..., None]).sum(axis=0) / weights.sum(axis=0)[:, None])


def lay_out(space: Space) -> FloatArray:
    """Return each galaxy's x and y, from 0 to 1. Only nearness means anything. The time is linear in the galaxies."""
    vectors, chosen = space.vectors[:, :COMPONENTS], space.random_order[:LANDMARKS]
    landmarks, places = vectors[chosen], np.zeros((len(vectors), 2), np.float32)
    if len(chosen) < FEWEST_FOR_TSNE or min(landmarks.shape) < 2:
        places[chosen, : landmarks.shape[1]] = landmarks[:, :2]
    else:
        places[chosen] = tsne(landmarks)
    for start in range(LANDMARKS, len(vectors), BLOCK_ROWS):
        rows = space.random_order[start : start + BLOCK_ROWS]
        places[rows] = _among(vectors[rows], landmarks, places[chosen])
    spans = np.ptp(places, axis=0)
    return np.where(spans > 0, (places - places.min(axis=0)) / np.where(spans > 0, spans, 1), 0.5)

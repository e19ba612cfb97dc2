"""Damp the directions in which an embedding moves when nothing about the galaxy has changed.

DINOv2 reports a galaxy's angle, its noise and the stars beside it as well as its form. The directions in which those
move the embedding are much the same in any survey, so they were measured once, on simulated galaxies and without
labels, by ``benchmarks/steadying.py``. Stored features name their file, so a file is never changed or removed.
"""

from pathlib import Path

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError

FOLDER = Path(__file__).parent
# By the digest of the weights that it was measured on.
MEASURED = {"d73036b56966966d07975d696bde3317": "steady-dinov2-base-1"}


def read_directions(name: str) -> FloatArray:
    """Return D, shaped (directions, width), such that the steadied embedding is x − x Dᵀ D."""
    if name not in MEASURED.values():
        raise FusionError(f"the read-out {name!r} is from a newer release. Upgrade galaxy-fusion.")
    return np.load(FOLDER / f"{name}.npy").astype(np.float32)

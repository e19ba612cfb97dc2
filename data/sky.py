"""Matching positions on the sphere. Unit vectors make RA 0 and the poles ordinary places."""

import numpy as np
from scipy.spatial import KDTree

from fusion.data.arrays import FloatArray, IntArray


def unit_vectors(ra_deg: FloatArray, dec_deg: FloatArray) -> FloatArray:
    """Return Cartesian directions shaped (n, 3), NaN where the position is unknown."""
    ra, dec = np.radians(np.asarray(ra_deg, float)), np.radians(np.asarray(dec_deg, float))
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def separation_arcsec(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the angle between unit vectors, row by row."""
    return np.degrees(2 * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=-1) / 2, 1))) * 3600


def _chord(radius_arcsec: float) -> float:
    return float(2 * np.sin(np.radians(radius_arcsec / 3600) / 2))


def _tree(vectors: FloatArray) -> tuple[KDTree, IntArray]:
    rows = np.flatnonzero(np.isfinite(vectors).all(axis=1))
    return KDTree(vectors[rows]), rows


def pairs_within(first: FloatArray, second: FloatArray | None, radius_arcsec: float) -> IntArray:
    """Return sorted pairs of rows, shaped (n, 2), that lie within a radius: inside ``first``, or across the two."""
    tree, rows = _tree(first)
    if second is None:
        pairs = rows[tree.query_pairs(_chord(radius_arcsec), output_type="ndarray")]
    else:
        other_tree, other_rows = _tree(second)
        found = tree.sparse_distance_matrix(other_tree, _chord(radius_arcsec), output_type="ndarray")
        pairs = np.stack([rows[found["i"]], other_rows[found["j"]]], axis=1)
    return pairs[np.lexsort(pairs.T[::-1])]


def nearest_within(first: FloatArray, second: FloatArray, radius_arcsec: float) -> IntArray:
    """Return for each row of ``first`` the nearest row of ``second``, or −1 if none lies within the radius."""
    tree, rows = _tree(second)
    known = np.isfinite(first).all(axis=1)
    nearest = np.full(len(first), -1)
    # The tree answers "none" with its own length.
    nearest[known] = np.append(rows, -1)[tree.query(first[known], distance_upper_bound=_chord(radius_arcsec))[1]]
    return nearest

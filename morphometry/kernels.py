"""How loops are compiled, and the boxes that they are confined to."""

import numba
import numpy as np

from fusion.data.arrays import BoolArray

Box = tuple[slice, slice]

# Reordering sums lets them vectorise. The other fast-math flags would break the tests for NaN.
compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


def bounding_box(region: BoolArray) -> Box:
    """Return the smallest box that holds a non-empty region."""
    rows, columns = np.flatnonzero(region.any(axis=1)), np.flatnonzero(region.any(axis=0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def box_around(x: float, y: float, reach: float) -> Box:
    """Return a box that holds every pixel within ``reach`` of a point; it may run past the far edges."""
    return slice(max(0, int(y - reach)), int(y + reach) + 2), slice(max(0, int(x - reach)), int(x + reach) + 2)

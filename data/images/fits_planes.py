"""Tell a cube of unnamed bands from one that stacks an image with its noise and mask."""

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.fits_file import Extension

SAMPLE_SIDE, MOST_PLANES, MOST_MASK_VALUES = 256, 4, 16
# Noise turns a row between rising and falling at two pixels in three, and at fewer once it is resampled.
MIN_NOISY_TURNS, MAX_SMOOTH_RATIO = 0.1, 0.15
SUBTRACTED_SHARE = 0.1


def plane_kinds(cube: Extension) -> list[str]:
    """Return "science", "weight", "mask" or "empty" for each plane, or [] if the planes may all be bands.

    Raises `GalaxyError` if the planes are neither all bands nor plainly one image with its noise and mask.
    """
    if not 1 < cube.planes <= MOST_PLANES or min(cube.shape) < 3:
        return []
    rows, columns = (
        slice(max(side - SAMPLE_SIDE, 0) // 2, min((side + SAMPLE_SIDE) // 2, side)) for side in cube.shape
    )
    planes = np.nan_to_num(cube.values(rows, columns), posinf=0, neginf=0)
    below = np.count_nonzero(planes < 0, axis=(1, 2))
    image = planes[first := int(below.argmax())]
    if below.all() or _turns(image) < MIN_NOISY_TURNS or _has_few_values(image):
        return []
    kinds = ["science" if number == first else _kind(plane, image) for number, plane in enumerate(planes)]
    if not (odd := [number for number, kind in enumerate(kinds) if kind not in ("science", "empty")]):
        return []
    if kinds.count("science") > 1 or "unclear" in kinds:
        raise GalaxyError(
            f"{cube.path}: the cube names no bands, and plane {odd[0]} looks like a noise map or a mask. "
            "Name the planes in BAND0, BAND1 and so on, or save the image alone"
        )
    return kinds


def _turns(plane: FloatArray) -> float:
    steps = np.sign(np.diff(plane))
    return float(np.count_nonzero(np.diff(steps[steps != 0])) / (np.count_nonzero(plane) or 1))


def _has_few_values(plane: FloatArray) -> bool:
    return bool((plane == np.rint(plane)).all()) and np.unique(plane).size <= MOST_MASK_VALUES


def _kind(plane: FloatArray, image: FloatArray) -> str:
    if not plane.any():
        return "empty"
    if plane.min() < 0:
        return "science"
    if _has_few_values(plane) and np.count_nonzero(plane) < plane.size / 2:
        return "mask"
    low, middle = np.percentile(plane[plane > 0], [25, 50])
    if low < 0.7 * middle or np.allclose(plane * image.max(), image * plane.max(), rtol=1e-3, atol=0):
        return "science"
    # A band has noise of its own. A noise map is level, and either smooth or worked out from the image's pixels.
    steps = np.sign(np.diff(plane)) * np.sign(np.diff(image))
    if abs(steps.sum()) > 0.9 * np.count_nonzero(steps) or _turns(plane) < MAX_SMOOTH_RATIO * _turns(image):
        return "weight"
    return "unclear" if (image < 0).mean() > SUBTRACTED_SHARE else "science"

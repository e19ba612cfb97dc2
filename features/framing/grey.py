"""Grey cutouts at a network's own pixel scale, with a margin to turn in, and the frames cut from them."""

import math

import cv2
import numpy as np

from fusion.data.arrays import ByteArray

# A frame's diagonal, and room for it to be shifted and stretched.
SQUARE_SIDES = 1.6


def grey_square(rgb: ByteArray, size: int, field: float) -> ByteArray:
    """Return the mean of the channels, scaled so that ``size`` pixels span ``field`` of the cutout's shorter side."""
    height, width = rgb.shape[:2]
    short = min(height, width)
    square = rgb[(height - short) // 2 :, (width - short) // 2 :][:short, :short]
    # Even margins let a frame be cut without resampling.
    side = size + 2 * round((size / field - size) / 2)
    margin = max(0, (side - math.ceil(SQUARE_SIDES * size)) // 2)
    grey = cv2.transform(np.ascontiguousarray(square), np.full((1, 3), 1 / 3))
    grey = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA if side < short else cv2.INTER_LINEAR)
    return np.array(grey[margin : side - margin, margin : side - margin, None])


def cut_frame(
    image: ByteArray,
    size: int,
    zoom: float = 1,
    degrees: float = 0,
    aspect: float = 1,
    shift: tuple[int, int] = (0, 0),
) -> ByteArray:
    """Turn a square image, then crop it ``shift`` pixels off centre and enlarge that, all in one bilinear resampling.

    ``aspect`` is the crop's width over its height. Beyond the image the sky is black.
    """
    cos, sin, stretch = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), math.sqrt(aspect)
    across, down, middle, centre = stretch / zoom, 1 / (stretch * zoom), (size - 1) / 2, (len(image) - 1) / 2
    x, y = shift[0] - across * middle, shift[1] - down * middle
    back = [
        [cos * across, -sin * down, centre + cos * x - sin * y],
        [sin * across, cos * down, centre + sin * x + cos * y],
    ]
    frame = cv2.warpAffine(image, np.array(back), (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return np.asarray(frame, np.uint8).reshape(size, size, -1)

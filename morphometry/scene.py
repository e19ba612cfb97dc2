"""Check what a caller hands over, and complete it to a sky-subtracted image with a labelled target."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import GalaxyError
from fusion.morphometry.crowding import Crowding
from fusion.morphometry.segmentation import TARGET, label_near, segment
from fusion.morphometry.sky import away_from, padding


@dataclass(frozen=True)
class Scene:
    """Everything that a measurement depends on. ``image`` is sky-subtracted and ``label`` is in ``segmap``.

    ``position`` is where the target was looked for, unless its label was given. ``crowding`` is present if the
    neighbours' light was told from the target's here.
    """

    image: FloatArray
    segmap: IntArray
    label: int
    mask: BoolArray | None = None
    sigma: FloatArray | None = None
    gain: float | None = None
    psf: FloatArray | None = None
    position: tuple[float, float] | None = None
    crowding: Crowding | None = None

    def sky_pixels(self) -> BoolArray:
        """Return the pixels that hold neither a source nor bad data."""
        free = (self.segmap == 0) & np.isfinite(self.image)
        if self.mask is not None:
            free &= ~self.mask
        return away_from(~free, free)

    def ignored(self) -> BoolArray:
        """Return the pixels that are left out of the measurement: other sources and bad data."""
        others = ((self.segmap != 0) & (self.segmap != self.label)) | ~np.isfinite(self.image)
        return others if self.mask is None else others | self.mask

    def blended(self) -> BoolArray:
        """Return the pixels that were filled, or that had much of a neighbour's light taken off."""
        return np.zeros(self.image.shape, np.bool_) if self.crowding is None else self.crowding.changed()

    @property
    def psf_fwhm(self) -> float | None:
        """The diameter of a circle as large as the part of the PSF above half its peak."""
        return None if self.psf is None else 2 * math.sqrt(np.count_nonzero(self.psf >= self.psf.max() / 2) / math.pi)


def make_scene(
    image: ArrayLike,
    segmap: ArrayLike | None = None,
    label: int | None = None,
    mask: ArrayLike | None = None,
    *,
    sigma: ArrayLike | None = None,
    gain: float | None = None,
    psf: ArrayLike | None = None,
    position: tuple[float, float] | None = None,
    stretched: bool = False,
    join_companions: bool = False,
) -> Scene:
    """Build a scene from the arguments of `measure`. ``stretched`` says that the pixels are a display stretch."""
    pixels = _plane("image", image)
    ignored = None if mask is None else _plane("mask", mask, pixels.shape).astype(np.bool_, copy=False)
    if isinstance(image, np.ma.MaskedArray):
        ignored = np.ma.getmaskarray(image) | (False if ignored is None else ignored)
    noise = None if sigma is None else _plane("sigma", sigma, pixels.shape)
    if gain is not None and not gain > 0:
        raise GalaxyError(f"gain must be positive, got {gain}")
    kernel = None if psf is None else _plane("psf", psf).astype(np.float64)
    if kernel is not None and not (np.isfinite(kernel).all() and kernel.sum() > 0):
        raise GalaxyError("psf must be finite with a positive sum")
    ny, nx = pixels.shape
    x, y = ((nx - 1) / 2, (ny - 1) / 2) if position is None else position
    if not (-0.5 <= x < nx - 0.5 and -0.5 <= y < ny - 0.5):
        raise GalaxyError(f"the target lies at x = {x:.0f}, y = {y:.0f}, outside the {nx}×{ny} image")

    if segmap is None:
        if label is not None:
            raise GalaxyError(f"label {label} was given without a segmap")
        if ignored is None and not stretched:
            ignored = padding(pixels)
        pixels, labels, ignored, crowding = segment(pixels, ignored, x, y, stretched=stretched, join=join_companions)
        return Scene(pixels, labels, TARGET, ignored, noise, gain, kernel, (x, y), crowding)

    labels = _plane("segmap", segmap, pixels.shape)
    if labels.dtype.kind == "f" and not (labels == np.round(labels)).all():
        raise GalaxyError("segmap must hold whole numbers: 0 for sky and one label a source")
    if label is None:
        highest = labels.max()
        alone = highest > 0 and position is None and ((labels == 0) | (labels == highest)).all()
        if not alone:
            return Scene(pixels, labels, label_near(labels, x, y), ignored, noise, gain, kernel, (x, y))
        label = int(highest)
    elif label == 0 or not (labels == label).any():
        raise GalaxyError(f"segmap has no source with label {label}")
    return Scene(pixels, labels, label, ignored, noise, gain, kernel)


def _plane(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> NDArray:
    array = np.asarray(values)
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "buif":
        raise GalaxyError(f"{name} must be a 2-D array of numbers, got shape {array.shape} and type {array.dtype}")
    if shape is not None and array.shape != shape:
        raise GalaxyError(f"{name} has shape {array.shape} but the image has shape {shape}")
    return array

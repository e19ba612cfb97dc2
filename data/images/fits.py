"""Read windows of the image in a FITS file as linear flux, with the file's own mask, noise and WCS."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.fits_bands import nanomaggies_in_unit, unit_factors
from fusion.data.images.fits_file import open_units, quietly, reading
from fusion.data.images.fits_layout import Layer, find_grids
from fusion.data.images.fits_quality import NOISE_POWERS, Mask, fill_defects
from fusion.data.images.fits_wcs import celestial_wcs
from fusion.data.limits import MAX_PLANES, MAX_SIDE, MAX_VALUES, MIN_SIDE, check_size

__all__ = ["FitsImage", "Window", "holds_table", "nanomaggies_in_unit", "open_fits"]

ALL = slice(None)


@dataclass(frozen=True, slots=True)
class Window:
    """Part of an image. Each array is shaped (height, width, bands), in the file's row order.

    Attributes
    ----------
    pixels
        Linear flux, NaN where there is no data.
    mask
        True where the file marks a pixel as bad or gives it no weight. None if it has neither a mask nor noise.
    noise
        Each pixel's standard deviation, NaN where it has no weight. None if the file has no noise map.
    relative
        Whether ``noise`` is right only up to a factor for each band, as that of a weight or exposure map is.
    """

    pixels: FloatArray
    mask: BoolArray | None = None
    noise: FloatArray | None = None
    relative: bool = False


class FitsImage:
    """The bands of a FITS file that share a pixel grid. It holds no file descriptor, and threads may share it.

    Attributes
    ----------
    shape
        The height and width.
    bands
        A name, or "", for each band.
    others
        The file's other images: further detectors, or bands on another grid.
    """

    def __init__(self, path: Path, units: Any, layers: list[Layer], others: tuple[FitsImage, ...] = ()) -> None:
        self.path, self.others = path, others
        self.shape = layers[0].flux.shape[0], layers[0].flux.shape[1]
        self.bands = tuple(band for layer in layers for band in layer.bands)
        if self.bands == ("", "", ""):
            self.bands = ("g", "r", "z")
        self._units, self._layers = units, layers
        factors = unit_factors([layer.flux.header for layer in layers])
        self._factors = np.repeat(factors, [len(layer.bands) for layer in layers])[:, None, None] if factors else None
        self._has_noise = any(layer.noise for layer in layers)
        self._has_mask = self._has_noise or any(layer.masks for layer in layers)
        self._relative = self._has_noise and any(layer.noise_kind == "weight" for layer in layers)

    @cached_property
    def header(self) -> Any:
        """The first band's header, with the cards of an empty primary HDU that it does not have itself."""
        header, primary = self._layers[0].flux.header, self._units[0]
        if header is primary.header or primary.shape:
            return header
        with reading(self.path), quietly():
            merged = header.copy()
            merged.extend(primary.header, unique=True)
        return merged

    @property
    def wcs(self) -> Any:
        """The repaired celestial WCS of two axes, or None if there is none that can be used."""
        return self._wcs_and_fault[0]

    @cached_property
    def _wcs_and_fault(self) -> tuple[Any, str]:
        own = self._layers[0].flux.header
        try:
            return celestial_wcs(own if "CTYPE1" in own else self.header, self._units), ""
        # Astropy reports a bad distortion as a MemoryError or KeyError.
        except (ValueError, KeyError, MemoryError) as error:
            return None, str(error).strip().splitlines()[-1].rstrip(".")

    def checked_wcs(self) -> Any:
        """Return `wcs`, but raise `GalaxyError` with the cause if the file has one that cannot be used."""
        wcs, fault = self._wcs_and_fault
        if fault:
            raise GalaxyError(
                f"{self.path}: its WCS cannot be used ({fault}). Mend the header, or give a centred cutout no position"
            )
        return wcs

    def read(self, rows: slice = ALL, columns: slice = ALL) -> Window:
        """Return a window, which ends at the image's edges as a slice of an array does.

        A band of nothing but zeros, beside one that has data, is missing and so NaN. Raises `GalaxyError` if a mask
        without definitions covers the window's middle, as one that marks sources or good pixels would.
        """
        return self._read(rows, columns, strict=True)

    def _read(self, rows: slice, columns: slice, *, strict: bool) -> Window:
        rows, columns = self._inside(rows, columns)
        pixels = self._values(rows, columns)
        if self._factors is not None:
            pixels *= self._factors
        if len(pixels) > 1 and pixels.size and not pixels[:, 0, 0].all():
            empty = ~np.nan_to_num(pixels).any(axis=(1, 2))
            if not empty.all():
                pixels[empty] = np.nan
        if not (self._has_mask and pixels.size):
            return Window(pixels.transpose(1, 2, 0))
        mask, noise = np.zeros(pixels.shape, np.bool_), np.ones(pixels.shape) if self._has_noise else None
        start = 0
        for layer in self._layers:
            planes = slice(start, start := start + len(layer.bands))
            for own in layer.masks:
                bad = own.read(rows, columns)
                if not (isinstance(own, Mask) and own.is_doubtful(bad, pixels[planes])):
                    mask[planes] |= bad
                elif strict:
                    raise GalaxyError(
                        f"{self.path}: the mask in extension {own.extension.number} covers the galaxy. If it marks "
                        "sources or good pixels, and not bad ones, rename or remove it"
                    )
            if noise is not None and layer.noise:
                values = layer.noise.values(rows, columns)
                unusable = ~((values > 0) & (values < np.inf))
                values[unusable] = np.nan
                noise[planes] = values ** NOISE_POWERS[layer.noise_kind]
                mask[planes] |= unusable
        if noise is not None:
            noise = (noise if self._factors is None else noise * self._factors).transpose(1, 2, 0)
        return Window(pixels.transpose(1, 2, 0), mask.transpose(1, 2, 0), noise, self._relative)

    def flux(self, rows: slice = ALL, columns: slice = ALL) -> FloatArray:
        """Return a window's pixels to be shown, with bad columns, trails and hits filled in from around them."""
        window = self._read(rows, columns, strict=False)
        return window.pixels if window.mask is None else fill_defects(window.pixels, window.mask)

    def values(self, rows: slice = ALL, columns: slice = ALL) -> FloatArray:
        """Return a window's pixels alone, with zeros as zeros: the way to read a mask, weight map, segmap or PSF."""
        return self._values(*self._inside(rows, columns)).transpose(1, 2, 0)

    def release(self) -> None:
        """Give back the memory of what has been read. It is mapped again when it is next needed."""
        self._layers[0].flux.release()

    def _inside(self, rows: slice, columns: slice) -> tuple[slice, slice]:
        (top, bottom, _), (left, right, _) = rows.indices(self.shape[0]), columns.indices(self.shape[1])
        height, width, planes = bottom - top, right - left, len(self.bands)
        if max(height, width) > MAX_SIDE or not 0 < planes <= MAX_PLANES or height * width * planes > MAX_VALUES:
            check_size(self.path, height, width, planes)
        return slice(top, max(top, bottom)), slice(left, max(left, right))

    def _values(self, rows: slice, columns: slice) -> FloatArray:
        if rows.start == rows.stop or columns.start == columns.stop:
            return np.empty((len(self.bands), rows.stop - rows.start, columns.stop - columns.start))
        if len(self._layers) == 1:
            return self._layers[0].flux.values(rows, columns)
        return np.concatenate([layer.flux.values(rows, columns) for layer in self._layers])


def open_fits(path: Path, hdu: int | str | None = None) -> FitsImage:
    """Open the image in a FITS file, reading only its headers.

    Parameters
    ----------
    path
        A file, which may be tile-compressed or packed with gzip, bzip2 or xz.
    hdu
        The name or number of one extension. By default the image is the extension named SCI, IMAGE or SCIENCE, or
        else the first that is not a mask or noise map, together with those that hold other bands on the same pixels.

    Raises
    ------
    GalaxyError
        If the file is damaged or holds no image.
    """
    units, extensions = open_units(path)
    with reading(path), quietly():
        if hdu is not None and hdu not in (range(len(units)) if isinstance(hdu, int) else units):
            known = ", ".join(f"{number} {unit.name}".strip() for number, unit in enumerate(units))
            raise GalaxyError(f"{path}: there is no extension {hdu}, only {known}")
        number = None if hdu is None else units.index_of(hdu)
        allowed = [extension for extension in extensions if number in (None, extension.number)]
        if not allowed:
            if any(unit.is_image and unit.shape for unit in (units if hdu is None else [units[hdu]])):
                raise GalaxyError(f"{path}: the data have one axis, so they are not an image")
            raise GalaxyError(f"{path}: {'the file' if hdu is None else f'extension {hdu}'} holds no image")
        if allowed[0].shape[1] <= 4 and allowed[0].planes >= MIN_SIDE:
            raise GalaxyError(f"{path}: its bands run along NAXIS1. Save the array shaped (bands, height, width)")
        first, *rest = find_grids(extensions, units[0].header, None if hdu is None else allowed[0])
        return FitsImage(path, units, first, tuple(FitsImage(path, units, layers) for layers in rest))


def holds_table(path: Path) -> bool:
    """Tell a FITS catalogue from a FITS image, which may have tables beside it."""
    return not open_units(path)[1]

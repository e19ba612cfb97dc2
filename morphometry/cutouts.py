"""From a decoded cutout, of any kind of pixels, to its measurement."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.bands import measured_band
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.morphometry.engine import analyse
from fusion.morphometry.extended import measure_extended
from fusion.morphometry.flags import Caution, Flag, UnmeasurableError
from fusion.morphometry.inversion import invert_legacy, saturated
from fusion.morphometry.rendering import picture_refusal, signs_of
from fusion.morphometry.resampling import error_bars
from fusion.morphometry.result import Morphometry
from fusion.morphometry.scene import Scene, make_scene
from fusion.morphometry.settings import DEFAULTS, MorphometrySettings
from fusion.morphometry.sky import has_empty_sky, measure_sky, padding
from fusion.morphometry.weights import noise_map

# An image that comes with a segmap keeps its own sky subtraction unless it is off by this many times the noise.
MAX_SKY_RESIDUAL = 0.5


@contextmanager
def naming(galaxy: Galaxy) -> Iterator[None]:
    """Make sure that a failure names the galaxy's image."""
    where = str(galaxy.path or galaxy.id)
    try:
        yield
    except GalaxyError as error:
        raise GalaxyError(str(error) if where in str(error) else f"{where}: {error}") from error


def load(galaxy: Galaxy, settings: MorphometrySettings = DEFAULTS) -> Cutout:
    """Decode a galaxy's image and whatever comes with it."""
    return read_cutout(galaxy, settings.hdu, band=settings.band, companions=True)


def measure_cutout(cutout: Cutout, settings: MorphometrySettings = DEFAULTS) -> Morphometry:
    """Measure the galaxy in a cutout. Raises `GalaxyError` if the settings do not fit it."""
    kind = pixel_kind(cutout, settings)
    try:
        scene = cutout_scene(cutout, settings)
    except UnmeasurableError as error:
        return replace(Morphometry.missing(error.flag), pixel_kind=kind)
    result = replace(analyse(scene).result(), pixel_kind=kind, pxscale=cutout.arcsec_per_pixel)
    if cutout.is_cut and cutout.at_edge:
        result = replace(result, cautions=result.cautions | {Caution.IMAGE_EDGE})
    if not cutout.linear:
        clipped = int(np.count_nonzero(saturated(cutout.pixels) & (scene.segmap == scene.label)))
        result = replace(result, saturated_pixels=clipped)
        if clipped:
            result = replace(result, cautions=result.cautions | {Caution.SATURATED})
    if settings.resamples:
        result = replace(result, errors=error_bars(scene, result, settings.resamples, settings.seed))
    if settings.extended and Flag.BLENDED not in result.flags.values():
        result = replace(result, extended=measure_extended(scene))
    return replace(result, x=result.x + cutout.origin[0], y=result.y + cutout.origin[1])


def pixel_kind(cutout: Cutout, settings: MorphometrySettings) -> str:
    """Return "linear", "display" or "inverted". Values measured on different kinds cannot be compared."""
    return "linear" if cutout.linear else "inverted" if settings.invert else "display"


def cutout_scene(cutout: Cutout, settings: MorphometrySettings = DEFAULTS) -> Scene:
    """Return the sky-subtracted band, segmap, mask and noise that a cutout is measured on."""
    image, ignored = _band(cutout, settings)
    plane = _plane(cutout, settings) if cutout.linear else 0
    weight, mask, segmap, psf = (
        each if each is None or each.ndim == 2 else each[..., min(plane, each.shape[-1] - 1)]
        for each in (cutout.weight, cutout.mask, cutout.segmap, cutout.psf)
    )
    if mask is not None:
        ignored |= mask != 0
    if weight is not None:
        ignored |= ~(np.isfinite(weight) & (weight > 0))
    if ignored.all():
        raise GalaxyError("every pixel is masked, missing or of zero weight")
    scene = make_scene(
        image,
        segmap,
        mask=ignored,
        gain=settings.gain if cutout.linear else None,
        psf=psf,
        position=cutout.position,
        stretched=pixel_kind(cutout, settings) == "display",
        join_companions=settings.join_companions,
    )
    if segmap is None and weight is None:
        return scene
    sky = scene.sky_pixels()
    level, noise = measure_sky(scene.image, sky)
    offset = segmap is not None and abs(level) > (MAX_SKY_RESIDUAL * noise if cutout.linear else 0)
    if offset and not (cutout.linear and has_empty_sky(image)):
        scene = replace(scene, image=scene.image - level)
    if weight is not None:
        kind = cutout.weight_kind or settings.weight_kind
        scene = replace(scene, sigma=noise_map(weight, kind, scene.image, sky))
    return scene


def _band(cutout: Cutout, settings: MorphometrySettings) -> tuple[FloatArray, BoolArray]:
    """Return one plane of floats, and where it holds no data."""
    if cutout.linear:
        image = cutout.pixels[..., _plane(cutout, settings)]
        return image, ~np.isfinite(image) | padding(image)
    grey = cv2.transform(cutout.pixels.astype(np.float32), np.ones((1, 3))).astype(np.float32, copy=False) / 765
    if settings.invert:
        if refusal := picture_refusal(signs_of(cutout.pixels)):
            raise GalaxyError(refusal)
        return invert_legacy(cutout.pixels, settings.band or "r"), padding(grey, stretched=True)
    if settings.band is not None:
        raise GalaxyError("a picture has no bands to choose from, unless it is in Legacy Survey colours: add --invert")
    # Many stretches show the sky itself as black, so black is padding only where the sky is brighter.
    blank = padding(grey, stretched=True)
    if blank.any() and np.count_nonzero(grey[~blank] < 4 / 255) > 0.05 * np.count_nonzero(~blank):
        blank[:] = False
    return grey, blank


def _plane(cutout: Cutout, settings: MorphometrySettings) -> int:
    return 0 if cutout.plane else measured_band(cutout.bands, settings.band)

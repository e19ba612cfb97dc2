"""Which of a FITS file's extensions are bands of one image, and which are their noise and masks."""

import re
from dataclasses import dataclass
from typing import Any

from fusion.data.images.fits_bands import filter_name, known_band, plane_names
from fusion.data.images.fits_file import Extension, card, text
from fusion.data.images.fits_planes import plane_kinds
from fusion.data.images.fits_quality import EVERY_BIT, KINDS, NOISE_POWERS, Coverage, Mask, mask_of, noise_kind

KIND_CARDS = ("IMAGETYP", "EXTTYPE", "PRODTYPE", "HDUCLAS2")
FILLER_WORDS = ("BAND", "DATA", "FLUX", "IMG", "MAP")
GRID_CARDS = ("CRVAL1", "CRVAL2", "CRPIX1", "CRPIX2", "CD1_1", "CD1_2", "PC1_1", "PC1_2", "CDELT1")


@dataclass(frozen=True)
class Layer:
    """An extension of flux with a name (or "") for each plane, its noise map and its masks."""

    flux: Extension
    bands: tuple[str, ...]
    noise: Extension | None = None
    noise_kind: str = "weight"
    masks: tuple[Mask | Coverage, ...] = ()


@dataclass(frozen=True)
class _Described:
    """An extension with its kind, from `KINDS` or "", its own band, and what else its name says."""

    extension: Extension
    kind: str
    band: str
    label: str


def find_grids(extensions: list[Extension], primary: Any, chosen: Extension | None = None) -> list[list[Layer]]:
    """Return a file's images in order, each as the layers of different bands that share its pixel grid.

    Images are the ``chosen`` extension, or those named as science, or else all that are not named as something else.
    """
    described = [_describe(extension) for extension in extensions]
    images = [each for each in described if each.kind == "science"] or [each for each in described if not each.kind]
    if chosen and not any(each.extension is chosen for each in images):
        images = [each for each in described if each.extension is chosen]
    images = images or [each for each in described if each.kind == described[0].kind]
    grids: list[list[Layer]] = []
    for image in images:
        if chosen in (None, image.extension):
            layer = _layer(image, images, described if image.kind in ("science", "") else [], primary)
            if (grid := next((grid for grid in grids if _extends(grid, layer)), None)) is None:
                grids.append([layer])
            else:
                grid.append(layer)
    return grids


def _describe(extension: Extension) -> _Described:
    header = extension.header
    words = re.split(r"[ _.-]+", text(header, "EXTNAME"))
    kinds = [KINDS[word.upper()] for word in words if word.upper() in KINDS]
    # Cameras write IMAGETYP = 'science' or 'image' on anything, so those values choose nothing.
    kinds = kinds or [
        kind for key in KIND_CARDS if (kind := KINDS.get(text(header, key).upper(), "science")) != "science"
    ]
    kind = next((kind for kind in kinds if kind != "science"), "science" if kinds else "")
    label = "-".join(word for word in words if word.upper() not in KINDS and word.upper() not in FILLER_WORDS)
    band = known_band(label)
    return _Described(extension, kind, band or filter_name(header), "" if band else label.upper())


def _layer(image: _Described, images: list[_Described], described: list[_Described], primary: Any) -> Layer:
    flux = image.extension
    bands = plane_names(flux.header, flux.planes)
    if flux.planes == 1:
        bands = (image.band,) if image.band else bands or (filter_name(primary),)
    bands = bands or plane_names(primary, flux.planes)
    if not bands and described and (kinds := plane_kinds(flux)):
        planes = {kind: flux.plane(kinds.index(kind)) for kind in kinds}
        masks = tuple(Mask(flux.plane(number), (EVERY_BIT,)) for number, kind in enumerate(kinds) if kind == "mask")
        return Layer(planes["science"], (image.band,), planes.get("weight"), masks=masks)
    bands = bands or ("",) * min(flux.planes, 2**16)
    own = [each for each in described if _belongs(each, image, images, described)]
    masks = tuple(mask_of(each.extension, primary, bands) for each in own if each.kind == "mask")
    noises = sorted((each for each in own if each.kind in NOISE_POWERS), key=lambda each: each.kind == "weight")
    if not noises:
        return Layer(flux, bands, masks=masks)
    best, coverage = noises[0].extension, [Coverage(each.extension) for each in noises[1:] if each.kind == "weight"]
    return Layer(flux, bands, best, noise_kind(best.header, noises[0].kind), (*masks, *coverage))


def _fits(aid: _Described, image: _Described) -> bool:
    """Tell whether nothing in its shape or name keeps a noise map or mask from being that of an image."""
    return (
        aid.extension.shape == image.extension.shape
        and aid.extension.planes in (1, image.extension.planes)
        and aid.label in ("", image.label)
        and (not aid.band or not image.band or aid.band.lower() == image.band.lower())
    )


def _belongs(aid: _Described, image: _Described, images: list[_Described], described: list[_Described]) -> bool:
    """Tell whether an extension is a noise map or mask of an image: by band, by EXTVER, or by its place in the file."""
    if aid.kind not in (*NOISE_POWERS, "mask") or not _fits(aid, image):
        return False
    rivals = [each for each in images if _fits(aid, each)]
    if len(rivals) == 1:
        return True
    version = card(aid.extension.header, "EXTVER")
    versions = [card(each.extension.header, "EXTVER") for each in rivals]
    if version is not None and len(set(versions)) == len(rivals) and version in versions:
        return rivals[versions.index(version)] is image
    alike = [each for each in described if each.extension.name == aid.extension.name and each.kind == aid.kind]
    alike = [each for each in alike if _fits(each, image)]
    if len(alike) == len(rivals):
        return rivals[alike.index(aid)] is image
    if len(alike) == 1 and aid.kind == "mask" and len({each.band for each in rivals}) == len(rivals):
        return True
    before = [each for each in rivals if each.extension.number < aid.extension.number]
    return (before[-1] if before else rivals[0]) is image


def _extends(grid: list[Layer], layer: Layer) -> bool:
    """Tell whether a layer adds new bands on the same pixels. One without a WCS is taken to share the first's."""
    bands = [band for each in (*grid, layer) for band in each.bands]
    first, header = grid[0].flux, layer.flux.header
    return (
        all(bands)
        and len(set(bands)) == len(bands)
        and first.shape == layer.flux.shape
        and ("CRVAL1" not in header or all(card(first.header, key) == card(header, key) for key in GRID_CARDS))
    )

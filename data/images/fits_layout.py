"""Which of a FITS file's extensions are bands of one image, and which are their noise and masks."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fusion.data.images.fits_bands import filter_name, known_band, plane_names, usual_case
from fusion.data.images.fits_file import Extension, card, text
from fusion.data.images.fits_planes import plane_kinds
from fusion.data.images.fits_quality import EVERY_BIT, KINDS, NOISE_POWERS, Coverage, Mask, mask_of, noise_kind

KIND_CARDS = ("IMAGETYP", "EXTTYPE", "PRODTYPE", "HDUCLAS2")
# Cameras write these in such a card on any frame, so they choose nothing.
ANY_FRAME = ("SCI", "IMAGE", "SCIENCE", "EXP", "EXPOSURE")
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


@dataclass(frozen=True, eq=False)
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
    # A name such as BKG_SUBTRACTED, at the head of a file, is that of the image.
    if (label := described[0].label) and all(each.label != label for each in described[1:]):
        described[0] = replace(described[0], kind="")
    images = [each for each in described if each.kind == "science"] or [each for each in described if not each.kind]
    if chosen and not any(each.extension is chosen for each in images):
        images = [each for each in described if each.extension is chosen]
    images = images or [each for each in described if each.kind == described[0].kind]
    aids = _aids_of(images, described) if images[0].kind in ("science", "") else {}
    grids: list[list[Layer]] = []
    latest: dict[object, list[Layer]] = {}
    for image in images:
        if chosen in (None, image.extension):
            layer, flux = _layer(image, aids.get(image, []), primary), image.extension
            # A band without a WCS is taken to share that of the one before it.
            wcs = tuple(card(flux.header, key) for key in GRID_CARDS) if "CRVAL1" in flux.header else None
            grid = latest.get((flux.shape, wcs), [])
            bands = [band for each in (*grid, layer) for band in each.bands]
            if not (grid and all(bands) and len(set(bands)) == len(bands)):
                grids.append(grid := [])
            grid.append(layer)
            latest[flux.shape, wcs] = latest[flux.shape, None] = grid
    names = [band for grid in grids for layer in grid for band in layer.bands]
    usual = dict(zip(names, usual_case(names), strict=True))
    return [[replace(layer, bands=tuple(usual[band] for band in layer.bands)) for layer in grid] for grid in grids]


def _describe(extension: Extension) -> _Described:
    header = extension.header
    words = re.split(r"[ _.-]+", text(header, "EXTNAME"))
    label = "-".join(word for word in words if word.upper() not in KINDS and word.upper() not in FILLER_WORDS)
    band = known_band(label)
    label = "" if band else label.upper()
    kinds = [KINDS[word.upper()] for word in words if word.upper() in KINDS]
    kinds = kinds or [KINDS.get(word, "") for key in KIND_CARDS if (word := text(header, key).upper()) not in ANY_FRAME]
    # MODEL_IMAGE has no more claim to be the image than MODEL has.
    science = "science" if "science" in kinds and not label else ""
    kind = next((kind for kind in kinds if kind not in ("science", "")), science)
    return _Described(extension, kind, band or filter_name(header), label)


def _layer(image: _Described, aids: list[_Described], primary: Any) -> Layer:
    flux = image.extension
    bands = plane_names(flux.header, flux.planes)
    if flux.planes == 1:
        bands = (image.band,) if image.band else bands or (filter_name(primary),)
    bands = bands or plane_names(primary, flux.planes)
    if not bands and image.kind in ("science", "") and (kinds := plane_kinds(flux)):
        planes = {kind: flux.plane(kinds.index(kind)) for kind in kinds}
        masks = tuple(Mask(flux.plane(number), (EVERY_BIT,)) for number, kind in enumerate(kinds) if kind == "mask")
        return Layer(planes["science"], (image.band,), planes.get("weight"), masks=masks)
    bands = bands or ("",) * min(flux.planes, 2**16)
    masks = tuple(mask_of(each.extension, primary, bands) for each in aids if each.kind == "mask")
    noises = sorted((each for each in aids if each.kind != "mask"), key=lambda each: each.kind == "weight")
    if not noises:
        return Layer(flux, bands, masks=masks)
    best, coverage = noises[0].extension, [Coverage(each.extension) for each in noises[1:] if each.kind == "weight"]
    return Layer(flux, bands, best, noise_kind(best.header, noises[0].kind), (*masks, *coverage))


def _aids_of(images: list[_Described], described: list[_Described]) -> dict[_Described, list[_Described]]:
    """Return each image's noise maps and masks, in which nothing of shape or name may contradict it."""
    labelled, families, aids = defaultdict(list), defaultdict(list), defaultdict(list)
    for image in images:
        labelled[image.label].append(image)
    for aid in described:
        if aid.kind in (*NOISE_POWERS, "mask"):
            families[aid.extension.name, aid.kind, aid.band, aid.extension.shape, aid.extension.planes].append(aid)
    for (_, _, band, shape, planes), family in families.items():
        rivals = [
            image
            for image in (labelled[family[0].label] if family[0].label else images)
            if image.extension.shape == shape and planes in (1, image.extension.planes)
            if not band or not image.band or band.lower() == image.band.lower()
        ]
        for aid, image in _pairs(family, rivals) if rivals else ():
            aids[image].append(aid)
    return aids


def _pairs(family: list[_Described], images: list[_Described]) -> Iterator[tuple[_Described, _Described]]:
    """Pair noise maps or masks of one name with their images: by EXTVER, or else by their places in the file."""
    versions = {card(image.extension.header, "EXTVER"): image for image in images}
    for place, aid in enumerate(family):
        version = card(aid.extension.header, "EXTVER")
        if version is not None and len(versions) == len(images) and version in versions:
            yield aid, versions[version]
        elif len(family) == len(images):
            yield aid, images[place]
        elif len(family) == 1 and aid.kind == "mask" and len({image.band for image in images}) == len(images):
            yield from ((aid, image) for image in images)
        else:
            yield aid, images[max(bisect(images, aid.extension.number, key=lambda each: each.extension.number) - 1, 0)]

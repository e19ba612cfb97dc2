"""Real galaxies with real stars and other real galaxies added, so that the answer without them is known.

Each galaxy and star belongs, by its name, to one of `PARTS`. The shipped U-Net saw only the first.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from astropy.io import fits
from astropy.wcs import WCS
from morphometry_sets import galaxies_of

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb
from fusion.morphometry import MorphometrySettings
from fusion.morphometry.cutouts import cutout_scene, load
from fusion.morphometry.engine import analyse
from fusion.morphometry.flags import UnmeasurableError
from fusion.morphometry.inversion import invert_legacy
from fusion.morphometry.scene import Scene

PARTS = ("training", "validation", "test")
# Sources are outlined without the U-Net, which must not choose what it is trained or tested on.
OUTLINED = MorphometrySettings(join_companions=True)
FLUX_RATIOS, DISTANCES_RP = (1 / 20, 3), (0.4, 3)
SATURATED_STAR, FAINTEST_STAR, FAINTEST_GALAXY = 15, 18.7, 19.3
MAX_SECOND_PEAK = 0.3


@dataclass(frozen=True)
class Specimen:
    """A lone source. ``image`` is sky-subtracted, ``light`` is the source without noise and ``raw`` with it."""

    name: str
    image: FloatArray
    light: FloatArray
    raw: FloatArray
    centre: tuple[float, float]
    radius: float
    noise: float


@dataclass(frozen=True)
class Composite:
    """A galaxy alone and with neighbours, of which the first is described. ``distance`` is in Petrosian radii."""

    name: str
    alone: Cutout
    crowded: Cutout
    neighbour: str
    ratio: float
    distance: float


def part_of(name: str) -> str:
    """Return which of `PARTS` a source is in. ProFit's galaxies, each seen by two surveys, are all for testing."""
    return "test" if "fitim" in name else PARTS[min(zlib.crc32(name.encode()) % 4, 2)]


def picture_part_of(name: str) -> str:
    """Return which of `PARTS` a picture is in. Pictures are plentiful, so most are for training."""
    return PARTS[max(zlib.crc32(name.encode()) % 5 - 2, 0)]


def specimen(name: str, flux: FloatArray, *, star: bool = False) -> Specimen | None:
    """Cut the central source out of linear flux, unless it is off centre or has a neighbour on top of it."""
    try:
        scene = cutout_scene(Cutout(flux[..., None].astype(np.float32), True, ("",)), OUTLINED)
    except GalaxyError, UnmeasurableError:
        return None
    found = analyse(scene).result()
    centre, radius = (found.x, found.y), found.rpetro_circ
    if not (math.dist(centre, scene.position) < 3 and radius > (2 if star else 5) and found.sky_sigma > 0):
        return None
    rows, columns = np.indices(flux.shape)
    near = np.hypot(columns - found.x, rows - found.y) < radius
    smooth = cv2.GaussianBlur(scene.image, (0, 0), max(1, radius / 16))
    turned = cv2.warpAffine(smooth, np.array([[-1, 0, 2 * found.x], [0, -1, 2 * found.y]]), flux.shape[::-1])
    own = scene.segmap == scene.label
    if scene.mask[near].mean() > 0.01 or (smooth - turned)[own].max() > MAX_SECOND_PEAK * smooth[near].max():
        return None
    raw = scene.image * (cv2.dilate(own.view(np.uint8), np.ones((5, 5), np.uint8)) & ~scene.mask)
    return Specimen(name, scene.image, _denoised(scene, radius, found.sky_sigma), raw, centre, radius, found.sky_sigma)


def _denoised(scene: Scene, radius: float, noise: float) -> FloatArray:
    """Smooth the target more the fainter it is, and let it fade out beyond its outline."""
    seen = (~scene.mask).astype(np.float32)
    light = None
    for width, level in ((max(3, radius / 5), 0), (1.5, 1), (0.7, 4), (0.01, 12)):
        finer = cv2.GaussianBlur(scene.image * seen, (0, 0), width)
        finer /= np.maximum(cv2.GaussianBlur(seen, (0, 0), width), 0.05)
        share = 1 if light is None else seen * np.clip(light / (level * noise) - 0.5, 0, 1)
        light = finer if light is None else light + share * (finer - light)
    outside = cv2.distanceTransform((scene.segmap != scene.label).view(np.uint8), cv2.DIST_L2, 3)
    return np.maximum(light, 0) * np.exp(-((outside / max(3, 0.4 * radius)) ** 2))


def field_sources(data: Path, kind: str, part: str) -> list[Specimen]:
    """Return the bright "point" or "extended" sources of the SDSS field, in the r band."""
    table = pd.read_csv(data / "sdss-field/sources.csv")
    # The table calls saturated stars extended.
    table.loc[table["mag_iso"] < SATURATED_STAR, "kind"] = "point"
    table = table[
        (table["kind"] == kind) & (table["mag_iso"] < (FAINTEST_STAR if kind == "point" else FAINTEST_GALAXY))
    ]
    frame, header = fits.getdata(next(data.glob("sdss-field/frame-r-*")), header=True)
    del header["RADECSYS"]
    places = np.rint(WCS(header, fix=False).all_world2pix(table[["ra", "dec"]].to_numpy(), 0)).astype(int)
    stamps = {
        name: frame[max(y - 48, 0) : y + 49, max(x - 48, 0) : x + 49]
        for name, (x, y) in zip(table["id"], places, strict=True)
    }
    whole = {name: stamp for name, stamp in stamps.items() if stamp.shape == (97, 97) and part_of(name) == part}
    found = (specimen(name, stamp, star=kind == "point") for name, stamp in whole.items())
    return [each for each in found if each]


def fits_galaxies(data: Path, part: str) -> list[Specimen]:
    """Return the galaxies of the FITS sets and of the SDSS field."""
    found = []
    for galaxy in galaxies_of(data, "fits"):
        if part_of(galaxy.id) == part:
            try:
                found.append(specimen(galaxy.id, load(Galaxy(galaxy.id, galaxy.path)).pixels.mean(axis=-1)))
            except GalaxyError:
                continue
    return [each for each in found if each] + field_sources(data, "extended", part)


def legacy_galaxies(data: Path, part: str, most: int | None = None) -> Iterator[tuple[Specimen, FloatArray]]:
    """Yield Galaxy10's galaxies, but for the mergers, each with its z, r and g fluxes."""
    labels = pd.read_csv(data / "galaxy10-1000/catalogue.csv", dtype=str).set_index("id")["label"]
    galaxies = [each for each in galaxies_of(data, "galaxy10-1000") if picture_part_of(each.id) == part]
    galaxies = [each for each in galaxies if "merg" not in labels[each.id].lower()]
    for galaxy in galaxies[:: max(1, len(galaxies) // most) if most else 1]:
        zrg = np.dstack([invert_legacy(load(galaxy).pixels, band) for band in "zrg"])
        if found := specimen(galaxy.id, zrg[..., 1]):
            yield found, zrg


def composites(
    targets: Sequence[tuple[Specimen, FloatArray | None]],
    stars: Sequence[Specimen],
    count: int,
    rng: np.random.Generator,
    *,
    raw: bool = False,
    ratios: tuple[float, float] = FLUX_RATIOS,
) -> Iterator[Composite]:
    """Yield targets with a star or a galaxy added, and one time in four a second. Those with colours become pictures.

    With ``raw``, a neighbour is pasted as it was observed: with its noise, and cut off just beyond its outline.
    """
    for number in range(count):
        target, zrg = targets[number % len(targets)]
        others = [other for other, _ in targets if other is not target]
        added, described = np.zeros_like(target.image), []
        for _ in range(1 + (rng.random() < 0.25)):
            kind = "star" if rng.random() < 0.5 else "galaxy"
            ratio, distance = math.exp(rng.uniform(*np.log(ratios))), rng.uniform(*DISTANCES_RP)
            flux, pool = ratio * target.light.sum(), stars if kind == "star" else others
            # Brightening a faint source would bring more noise along than the target's sky has.
            noises = np.array([flux / each.light.sum() * each.noise / target.noise for each in pool])
            donor = pool[rng.choice(np.flatnonzero(noises <= max(1, np.sort(noises)[2])))]
            added += _placed(donor, target, distance, rng, raw) * (flux / donor.light.sum())
            described.append((kind, ratio, distance))
        if zrg is None:
            alone = Cutout(target.image[..., None], True, ("",))
            crowded = replace(alone, pixels=(target.image + added)[..., None])
        else:
            colour = np.array([1.8, 1, 0.5]) ** rng.uniform(0.3, 1.3)
            alone, crowded = (Cutout(legacy_rgb(zrg + each)) for each in (0, added[..., None] * colour))
        yield Composite(target.name, alone, crowded, *described[0])


def _placed(donor: Specimen, target: Specimen, distance: float, rng: np.random.Generator, raw: bool) -> FloatArray:
    angle = rng.uniform(0, 2 * math.pi)
    place = np.add(target.centre, distance * target.radius * np.array([math.cos(angle), math.sin(angle)]))
    turn = np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), int(rng.integers(4)))
    move = np.column_stack([turn, np.rint(place - turn @ donor.centre)])
    return cv2.warpAffine(donor.raw if raw else donor.light, move, target.image.shape[::-1])

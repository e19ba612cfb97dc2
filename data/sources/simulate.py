"""Simulated galaxies for the demo, tests and load runs. Everything written here is marked as simulated."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.compute.cluster import run_here
from fusion.data.compute.progress import progress_bar
from fusion.data.errors import require_choice
from fusion.data.images.stretch import legacy_rgb
from fusion.data.storage.atomic import atomic_path

CLASSES = ("barred spiral", "edge-on", "elliptical", "merger", "spiral")
JUNK = ("sky", "star")
PIXEL_SCALE = 0.262
# Flux in z, r, g relative to r, and the sky noise of each band in nanomaggies a pixel.
RED, BLUE = np.array([1.85, 1, 0.45], np.float32), np.array([1.25, 1, 0.72], np.float32)
NOISE = np.array([0.009, 0.0035, 0.002], np.float32)
_PER_TASK = 64
# Fewer galaxies than this are drawn sooner than other processes could start.
_FEWEST_TO_SHARE = 2000
_BANDS = ["u", "g", "r"]


@dataclass(frozen=True)
class Simulated:
    """A cutout as (height, width, 3) fluxes in z, r, g, with the true magnitudes of its galaxy in u, g, r."""

    flux: FloatArray
    magnitudes: tuple[float, float, float]

    def rgb(self) -> ByteArray:
        """Return the cutout in Legacy Survey colours."""
        return legacy_rgb(self.flux)


def _frame(size: int, x0: float, y0: float, angle: float, axis_ratio: float) -> tuple[FloatArray, FloatArray]:
    """Return coordinates along an ellipse's major axis and, stretched to make it round, along its minor axis."""
    axis = np.arange(size, dtype=np.float32) - (size - 1) / 2
    x, y = axis[None, :] - float(x0), axis[:, None] - float(y0)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return x * cos + y * sin, (y * cos - x * sin) / float(axis_ratio)


def _sersic(x: FloatArray, y: FloatArray, radius: float, index: float) -> FloatArray:
    # The added 0.1 stands in for averaging the central cusp over its pixel.
    profile = np.exp(-(2 * index - 1 / 3) * ((x * x + y * y + 0.1) / radius**2) ** (0.5 / index))
    return profile / profile.sum()


def _galaxy(rng: np.random.Generator, kind: str, size: int, x0: float, y0: float, radius: float) -> FloatArray:
    """Return a galaxy of unit flux in r."""
    angle = rng.uniform(0, np.pi)
    if kind == "elliptical":
        x, y = _frame(size, x0, y0, angle, rng.uniform(0.55, 1))
        return _sersic(x, y, 0.8 * radius, rng.uniform(2.5, 4.5))[..., None] * RED
    axis_ratio = rng.uniform(0.1, 0.25) if kind == "edge-on" else rng.uniform(0.6, 1)
    x, y = _frame(size, x0, y0, angle, axis_ratio)
    disc = _sersic(x, y, 1.3 * radius, 1)
    bulge = _sersic(x, y * (axis_ratio / max(axis_ratio, 0.6)), 0.22 * radius, rng.uniform(1.5, 3))
    phase = rng.uniform(0, np.pi)
    if kind == "edge-on":
        disc *= 1 - rng.uniform(0, 0.6) * np.exp(-((y * axis_ratio / (0.08 * radius)) ** 2))
    else:
        arms = 2 if kind == "barred spiral" else int(rng.integers(2, 5))
        distance = np.hypot(x, y) / radius + 1e-3
        winding = float(rng.choice([-1, 1]) / np.tan(np.radians(rng.uniform(14, 32))))
        ridge = np.cos(arms * (np.arctan2(y, x) - phase - winding * np.log(distance)))
        disc *= 1 + rng.uniform(0.4, 0.85) * ridge * np.minimum(distance**2, 1)
    if kind == "barred spiral":
        cos, sin = float(np.cos(phase)), float(np.sin(phase))
        bulge = 0.35 * bulge + 0.65 * _sersic(x * cos + y * sin, (y * cos - x * sin) / 0.25, 0.6 * radius, 0.5)
    share = rng.uniform(0.2, 0.4) if kind == "barred spiral" else rng.uniform(0.05, 0.3)
    age = rng.uniform(0, 0.9 if kind == "edge-on" else 0.5)
    disc_colour = (1 - share) / disc.sum() * (age * RED + (1 - age) * BLUE)
    return disc[..., None] * disc_colour + bulge[..., None] * (share * RED)


def _merger(rng: np.random.Generator, size: int, radius: float) -> FloatArray:
    direction, separation = rng.uniform(0, 2 * np.pi), radius * rng.uniform(1.2, 2.4)
    x0, y0 = separation * np.cos(direction), separation * np.sin(direction)
    first, second = rng.choice(["elliptical", "spiral"], 2)
    share = rng.uniform(0.25, 0.45)
    tail = _sersic(*_frame(size, x0 / 2, y0 / 2, direction + rng.normal(0, 0.5), 0.3), 2 * radius, 0.6)
    pair = (0.88 - share) * _galaxy(rng, first, size, 0, 0, 0.8 * radius)
    return pair + share * _galaxy(rng, second, size, x0, y0, 0.6 * radius) + tail[..., None] * (0.12 * BLUE)


def simulate_galaxy(
    kind: str, rng: np.random.Generator, size: int = 256, *, noise: bool = True, distance: float = 1
) -> Simulated:
    """Draw one of `CLASSES`, or empty "sky" or a lone "star", with field stars, a Gaussian PSF and sky noise.

    At a ``distance`` above 1 a galaxy is that many times smaller, and fainter by its square.
    """
    require_choice("kind", kind, CLASSES + JUNK)
    radius, r_mag = size * rng.uniform(0.045, 0.085) / distance, rng.uniform(16, 17.6) + 5 * math.log10(distance)
    # Flux follows the area, so that surface brightness is the same at any cutout size.
    total = 10 ** (0.4 * (22.5 - r_mag)) * (size / 256) ** 2
    flux: FloatArray = np.zeros((size, size, 3), np.float32)
    if kind == "star":
        flux[size // 2, size // 2] = total * RED ** rng.uniform(0.2, 1.2)
    elif kind == "merger":
        flux += total * _merger(rng, size, radius)
    elif kind != "sky":
        flux += total * _galaxy(rng, kind, size, rng.normal(0, 0.7), rng.normal(0, 0.7), radius)
    g_r = float(-2.5 * np.log10((flux[..., 2].sum() + 1e-6) / (flux[..., 1].sum() + 1e-6))) + rng.normal(0, 0.04)
    for row, column in rng.integers(0, size, (rng.poisson(10), 2)):
        if np.hypot(row - size / 2, column - size / 2) > 0.12 * size:
            flux[row, column] += min(0.6 * (1 + rng.pareto(0.7)), 200) * RED ** rng.uniform(-0.2, 1.5)
    flux = np.asarray(cv2.GaussianBlur(flux, (0, 0), rng.uniform(1.6, 2.3) * max(size / 256, 0.5)), np.float32)
    if noise:
        flux += rng.standard_normal(flux.shape, np.float32) * NOISE * rng.uniform(0.8, 1.3)
    return Simulated(flux, (r_mag + 0.2 + 2.6 * g_r + rng.normal(0, 0.12), r_mag + g_r, r_mag))


def _draw(
    keep: Callable[[str, ByteArray], Any], seed: int, size: int, mislabelled: float, depth: float, rows: range
) -> list[Any]:
    """Return what ``keep`` makes of each row's id and image, with the row of the table."""
    drawn = []
    for row in rows:
        rng = np.random.default_rng([seed, row])
        kind, name = CLASSES[row % len(CLASSES)], f"sim-{row:06d}"
        distance = rng.spawn(1)[0].uniform(1, depth)
        galaxy = simulate_galaxy(kind, rng, size, distance=distance)
        position = rng.uniform(0, 360), np.degrees(np.arcsin(rng.uniform(-0.3, 0.6)))
        redshift = rng.uniform(0.02, 0.15) * distance / depth**0.5 if rng.random() > 0.05 else np.nan
        magnitudes = np.where(rng.random(3) < (0.08, 0.02, 0.02), -9999, galaxy.magnitudes)
        lot, label = rng.random(), str(rng.choice(CLASSES)) if rng.random() < mislabelled else kind
        drawn.append(
            (keep(name, galaxy.rgb()), (name, f"images/{name}.jpg", label, *position, redshift, *magnitudes, lot))
        )
    return drawn


def _drawn(draw: Callable[[range], list[Any]], count: int) -> Generator[Any]:
    tasks = [range(start, min(start + _PER_TASK, count)) for start in range(0, count, _PER_TASK)]
    workers = 1 if count < _FEWEST_TO_SHARE else None
    with progress_bar("Simulating galaxies", count) as advance:
        # A few tasks at a time, or images would pile up while a slow reader compresses them.
        for start in range(0, len(tasks), 32):
            for drawn in run_here(draw, tasks[start : start + 32], workers=workers, prefer="processes", ordered=True):
                yield from drawn
                advance(len(drawn))


def _catalogue(rows: list[Any], photometry: Path) -> pd.DataFrame:
    """Write the photometry of most rows, shuffled, and return the other columns."""
    table = pd.DataFrame(rows, columns=["id", "file", "label", "ra", "dec", "redshift", *_BANDS, "lot"])
    table = table.assign(pxscale=PIXEL_SCALE, simulated=True)
    observed = table[table["lot"] < 0.85].sort_values("lot")
    observed[["ra", "dec", *_BANDS, "simulated"]].to_csv(photometry, index=False)
    return table.drop(columns=[*_BANDS, "lot"])


def _save_jpeg(folder: Path, name: str, rgb: ByteArray) -> None:
    Image.fromarray(rgb).save(folder / f"{name}.jpg", quality=92)


def simulate_survey(
    folder: str | Path,
    count: int,
    *,
    seed: int = 0,
    size: int = 256,
    mislabelled: float = 0,
    depth: float = 1,
) -> tuple[Path, Path]:
    """Write JPEG cutouts, a catalogue and a shuffled photometry table with gaps; return the two tables' paths.

    The `CLASSES` are equally common, at distances from 1 to ``depth``. A share of ``mislabelled`` galaxies gets a label
    drawn at random. A galaxy depends on the seed and its row.
    """
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    draw = partial(_draw, partial(_save_jpeg, folder.absolute() / "images"), seed, size, mislabelled, depth)
    catalogue, photometry = folder / "catalogue.csv", folder / "photometry.csv"
    _catalogue([row for _, row in _drawn(draw, count)], photometry).to_csv(catalogue, index=False)
    return catalogue, photometry


def simulate_hdf5(
    path: str | Path, count: int, *, seed: int = 0, size: int = 256, mislabelled: float = 0, **storage: Any
) -> tuple[Path, Path]:
    """Write the galaxies of `simulate_survey` in Galaxy10's layout, and photometry beside it; return the two paths.

    ``storage`` is passed to h5py for the images, as ``compression="gzip"`` or ``chunks``.
    """
    import h5py

    path = Path(path)
    rows: list[Any] = []
    photometry = path.with_name(f"{path.stem}-photometry.csv")
    drawn = _drawn(partial(_draw, lambda _, rgb: rgb, seed, size, mislabelled, 1), count)
    with closing(drawn), atomic_path(path) as written, h5py.File(written, "w") as file:
        images = file.create_dataset("images", (count, size, size, 3), np.uint8, **storage)
        # Whole chunks, so that none is compressed twice.
        step = images.chunks[0] if images.chunks else _PER_TASK
        for start in range(0, count, step):
            pixels, described = zip(*islice(drawn, step), strict=True)
            images[start : start + step] = np.stack(pixels)
            rows += described
        table = _catalogue(rows, photometry)
        file["ans"] = table["label"].map(CLASSES.index).to_numpy(np.uint8)
        for name in ("ra", "dec", "redshift", "pxscale"):
            file[name] = table[name].to_numpy()
        file.attrs.update(class_names=CLASSES, simulated=True)
    return path, photometry

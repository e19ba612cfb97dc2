"""A simulated survey tile, for the tutorial and for tests."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.sources.simulate import NOISE, PIXEL_SCALE, simulate_galaxy

KINDS, STAMP = ("edge-on", "elliptical", "spiral"), 128


def simulate_field(folder: str | Path, count: int, *, seed: int = 0) -> Path:
    """Write ``tile-g.fits``, ``tile-r.fits``, ``tile-z.fits`` and the ``positions.csv`` of their galaxies.

    The bands lie a few pixels apart, as a camera's do. The table, whose path is returned, has each galaxy's ``id``,
    ``ra``, ``dec`` and ``label``, and marks it as ``simulated``.
    """
    from astropy.io import fits
    from astropy.wcs import WCS

    folder, rng, across = Path(folder), np.random.default_rng(seed), math.ceil(count**0.5)
    folder.mkdir(parents=True, exist_ok=True)
    flux = rng.standard_normal((STAMP * (across + 1), STAMP * (across + 1), 3), np.float32) * NOISE
    corners = STAMP * np.array(np.divmod(np.arange(count), across)).T + STAMP // 2 + rng.integers(-16, 17, (count, 2))
    labels = rng.permutation(np.resize(KINDS, count))
    for (row, column), label in zip(corners, labels, strict=True):
        flux[row : row + STAMP, column : column + STAMP] += simulate_galaxy(str(label), rng, STAMP, noise=False).flux
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [150, 2]
    wcs.wcs.cdelt = np.array([-1, 1]) * PIXEL_SCALE / 3600
    for plane, band in enumerate("zrg"):
        header = wcs[3 * plane :, 2 * plane :].to_header()
        header.update(FILTER=band, BUNIT="nanomaggy", ORIGIN="simulated")
        fits.writeto(folder / f"tile-{band}.fits", flux[3 * plane :, 2 * plane :, plane], header, overwrite=False)
    ra, dec = wcs.pixel_to_world_values(*(corners[:, ::-1] + (STAMP - 1) / 2).T)
    ids = [f"sim-{row:06d}" for row in range(count)]
    table = pd.DataFrame({"id": ids, "ra": ra, "dec": dec, "label": labels, "simulated": True})
    table.to_csv(folder / "positions.csv", index=False, mode="x")
    return folder / "positions.csv"

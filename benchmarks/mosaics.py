"""Cutting galaxies out of simulated tiles: speed beside astropy's Cutout2D, then memory and time on a large tile.

Times are CPU seconds of one process. The tiles are deleted afterwards; the large ones take 4.8 GB of disk.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.nddata import Cutout2D
from astropy.wcs import WCS

import fusion
from fusion.data.compute.mapping import Task
from fusion.data.images.decoding import read_cutout
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.simulate import PIXEL_SCALE, simulate_galaxy

CELL, SIDE, REPEATS = 125, 128, 3


def grid(side: int, shift: float = 0) -> WCS:
    """Return the WCS of a tile."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [150, 2], [side / 2 + shift] * 2
    wcs.wcs.cdelt = np.array([-1, 1]) * PIXEL_SCALE / 3600
    return wcs


def write_tiles(folder: Path, side: int) -> None:
    """Write three bands of a strip of galaxies, repeated. Their grids are a fraction of a pixel apart."""
    rng = np.random.default_rng(0)
    strip = np.hstack([simulate_galaxy("spiral", rng, CELL).flux for _ in range(side // CELL)])
    for plane, (band, shift) in enumerate((("z", 0.4), ("r", 0), ("g", -0.7))):
        header = fits.PrimaryHDU(np.zeros((1, 1), np.float32), grid(side, shift).to_header()).header
        header.update(NAXIS1=side, NAXIS2=side)
        with fits.StreamingHDU(folder / f"{band}.fits", header) as file:
            for _ in range(side // CELL):
                file.write(np.ascontiguousarray(strip[..., plane]))


def write_catalogue(folder: Path, side: int, count: int, bands: str, size: float) -> Path:
    """Write positions within a few pixels of the galaxies, in no order."""
    rng = np.random.default_rng(1)
    x, y = CELL * rng.integers(0, side // CELL, (2, count)) + (CELL - 1) / 2 + rng.uniform(-2, 2, (2, count))
    ra, dec = grid(side).pixel_to_world_values(x, y)
    files = {f"file_{band}": f"{band}.fits" for band in bands}
    pd.DataFrame({"id": range(count), "ra": ra, "dec": dec, "cutout_size": size, **files}).to_csv(folder / "c.csv")
    return folder / "c.csv"


def ours(catalogue: Path) -> None:
    """Cut every galaxy as a command does: read the catalogue, hash the tiles, order the rows and map over them."""
    task = Task("Cutting", "cut", lambda galaxy: read_cutout(galaxy).pixels[0, 0].tobytes(), batch_size=32)
    assert not map_galaxies(fusion.open_source(catalogue).galaxies(), task, None, workers=1).failures


def theirs(catalogue: Path, bands: str) -> None:
    """Cut every galaxy from each band. The bands are not aligned, which ours are."""
    table = pd.read_csv(catalogue)
    positions = SkyCoord(table["ra"], table["dec"], unit="deg")
    for band in bands:
        with fits.open(catalogue.with_name(f"{band}.fits"), memmap=True) as file:
            data, wcs = file[0].data, WCS(file[0].header)
            for position in positions:
                Cutout2D(data, position, SIDE, wcs, "partial", copy=True)


def cpu_seconds(action: Callable[..., None], *arguments: object) -> float:
    """Time a call."""
    start = time.process_time()
    action(*arguments)
    return time.process_time() - start


def alone(catalogue: Path) -> tuple[float, float]:
    """Return the seconds, and this process's peak memory in GB, mapped pages included."""
    return cpu_seconds(ours, catalogue), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    """Print the two tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20_000, help="of the large tile, in pixels; 0 for none")
    parser.add_argument("--counts", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    arguments, count = parser.parse_args(), 2000
    with tempfile.TemporaryDirectory() as name:
        write_tiles(folder := Path(name), 4000)
        print("| Bands | Size | Cutout2D, ms a galaxy | Ours | Ratio |\n|---|---|---|---|---|")
        for bands in ("r", "grz"):
            for size, words in ((SIDE * PIXEL_SCALE, f"{SIDE} px"), (np.nan, "follows the galaxy")):
                catalogue = write_catalogue(folder, 4000, count, bands, size)
                pairs = [(cpu_seconds(theirs, catalogue, bands), cpu_seconds(ours, catalogue)) for _ in range(REPEATS)]
                slow, fast = 1000 * np.min(pairs, axis=0) / count
                print(f"| {len(bands)} | {words} | {slow:.2f} | {fast:.2f} | {slow / fast:.1f} |", flush=True)
    if not arguments.side:
        return
    with tempfile.TemporaryDirectory() as name:
        write_tiles(folder := Path(name), arguments.side)
        print("\n| Positions | Seconds | Peak memory, GB |\n|---|---|---|")
        for count in arguments.counts:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, peak = pool.submit(
                    alone, write_catalogue(folder, arguments.side, count, "grz", np.nan)
                ).result()
            print(f"| {count:,} | {seconds:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()

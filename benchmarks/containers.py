"""Peak memory and CPU time of reading every image of a file, for each kind of file at two sizes."""

import io
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image

from fusion.data.images.decoding import read_rgb
from fusion.data.sources.source import open_source

COUNTS = (2_000, 10_000)
NAMES = ("a.h5", "a.npy", "a.npz", "a.parquet")


def write(folder: Path, count: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (count, 128, 128, 3), np.uint8)
    with h5py.File(folder / "a.h5", "w") as file:
        file["images"] = pixels
    np.save(folder / "a.npy", pixels)
    np.savez_compressed(folder / "a.npz", pixels)
    cells = []
    for image in pixels:
        Image.fromarray(image).save(out := io.BytesIO(), "PNG", compress_level=0)
        cells.append({"bytes": out.getvalue(), "path": ""})
    # Pandas writes one row group, which is the hardest case.
    pd.DataFrame({"image": cells}).to_parquet(folder / "a.parquet")


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def read(path: Path) -> tuple[float, float]:
    before, start = peak_megabytes(), time.process_time()
    for galaxy in open_source(path).galaxies():
        read_rgb(galaxy)
    return peak_megabytes() - before, time.process_time() - start


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for count in COUNTS:
            pool.apply(write, (Path(scratch), count))
            for path in (Path(scratch, name) for name in NAMES):
                megabytes, seconds = pool.apply(read, (path,))
                print(f"{path.suffix:9} {path.stat().st_size / 1e6:4.0f} MB file: {megabytes:4.0f} MB, {seconds:.1f} s")

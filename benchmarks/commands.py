"""Time every command and its Python function, with peak memory: `python benchmarks/commands.py DATA FOLDER`.

DATA holds `galaxy10-1000`, which gives the sizes up to 1,000. Larger ones are simulated, each galaxy drawn afresh at
256 pixels, in an HDF5 file of Galaxy10's layout with gzip and h5py's own chunks, and in an uncompressed copy.
FOLDER keeps them and the results; a second run measures only what is missing.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import h5py
import pandas as pd
from measuring import MISLABELLED, Results, add_options, made, print_table, small_backbone

from fusion.data.sources.simulate import simulate_hdf5
from fusion.data.splits.assignment import SMALLEST_CLASS
from fusion.data.storage import layout

REAL = 1000
# Two classes of the fewest galaxies that can be split.
SMALLEST = 2 * SMALLEST_CLASS
# A study of the smallest set would have no validation set, so it takes the demo's galaxies.
SMALLEST_DEMO = 60
ONE_CELL = ("--augmentations", "flips", "--fractions", 1, "--max-epochs", 1, "--image-size", 64, "--batch-size", 32)


def real_galaxies(data: Path, size: int, folder: Path) -> None:
    table = pd.read_csv(data / "catalogue.csv")
    each = max(SMALLEST_CLASS, size // table["label"].nunique())
    table = table.assign(file=[data / name for name in table["file"]]).sort_values("label", kind="stable")
    table.groupby("label").head(each)[:size].to_csv(folder / "catalogue.csv", index=False)


def simulated_galaxies(size: int, folder: Path) -> None:
    simulate_hdf5(folder / "gzip.h5", size, mislabelled=MISLABELLED, compression="gzip")


def uncompressed_copy(packed: Path, folder: Path) -> None:
    with h5py.File(packed) as old, h5py.File(folder / "plain.h5", "w") as new:
        new.attrs.update(old.attrs)
        for name, values in old.items():
            copy, rows = new.create_dataset(name, values.shape, values.dtype), (values.chunks or values.shape)[0]
            for start in range(0, len(values), rows):
                copy[start : start + rows] = values[start : start + rows]


def measure(results: Results, size: int, source: Path, table: Path, small: Path) -> None:
    """Take one work folder through the job. Past 1,000 galaxies, `predict` is timed from the cache only."""
    top, photometry, large = results.folder / str(size), ("--photometry", table), size > REAL
    work = top / "steps"

    def step(name: str, *arguments: object, folder: Path = work) -> None:
        results.measure(name, size, folder, *arguments)

    step("`split`", source)
    step("`colours`", source, *photometry)
    step("`extract-features`", source)
    step("`extract-features`, cached", source)
    step("`morphometry`", source)
    step("`train`")
    step("`audit-leakage`")
    step("`uncertainty`")
    step("`predict`, cached", source, *photometry, "--out", top / "predicted.parquet")
    if not large:
        new = "--model", work / layout.MODEL, "--out", top / "new.parquet"
        step("`predict`", source, *photometry, *new, folder=top / "no-cache")
        step("`demo`", "--galaxies", max(size, SMALLEST_DEMO), folder=top / "demo")
    step("`run`", source, *photometry, folder=top / "run")
    if large:
        plain = made(source.parent.with_name(f"plain-{size}"), partial(uncompressed_copy, source)) / "plain.h5"
        step("`run`, uncompressed", plain, *photometry, folder=top / "plain")
    if (work / layout.METRICS).exists() and not (top / "warm").exists():
        (top / "warm").mkdir()
        shutil.copyfile(work / layout.CACHE, top / "warm" / layout.CACHE)
    step("`run`, cached", source, *photometry, folder=top / "warm")
    step("`run`, unchanged", source, *photometry, folder=top / "warm")
    step("`ablate`, one seed", "--seeds", 1, *(["--no-colour-blind"] if large else []))
    step("`finetune`, one epoch", source, "--epochs", 1, *(("--backbone", small) if large else ()), folder=top / "warm")
    studied = top / ("warm" if size >= SMALLEST_DEMO else "demo")
    voted = source if size >= SMALLEST_DEMO else studied / layout.DEMO_CATALOGUE
    step("`study`, one epoch of one cell", voted, *ONE_CELL, folder=studied)
    step("`predict-votes`", source, "--out", top / "votes.parquet", folder=studied)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    add_options(parser, [SMALLEST, REAL, 17_736])
    arguments = parser.parse_args()
    folder, real, sizes = arguments.folder.absolute(), arguments.data.absolute() / "galaxy10-1000", arguments.sizes
    small, inputs = small_backbone(folder), {}
    for size in sizes:
        if size <= REAL:
            place = made(folder / f"real-{size}", partial(real_galaxies, real, size))
            inputs[size] = place / "catalogue.csv", real / "sdss.csv"
        else:
            place = made(folder / f"hdf5-{size}", partial(simulated_galaxies, size))
            inputs[size] = place / "gzip.h5", place / "gzip-photometry.csv"
    results = Results(folder / "commands", arguments)
    for size in sizes:
        measure(results, size, *inputs[size], small)
    header = [name for size in sizes for name in (f"{size:,}: command (s)", "function (s)", "GB")]
    rows = (
        [step, *(cell for size in sizes for cell in results.cells(step, size, "command", "function", "gb"))]
        for step in results.found
    )
    print_table(["Command", *header], rows)


if __name__ == "__main__":
    main()

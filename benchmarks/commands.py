"""Time every command and its Python function, with peak memory: `python benchmarks/commands.py DATA FOLDER`.

DATA holds `galaxy10-1000`, which gives the sizes up to 1,000. Larger ones are simulated, each galaxy drawn afresh at
256 pixels, in an HDF5 file of Galaxy10's layout with gzip and h5py's own chunks, and in an uncompressed copy.
FOLDER keeps them and the results; a second run measures only what is missing.

`--further` times instead the fast backbone, the shipped model, votes, numbers, searches and fractions. Where images are
not the point, its galaxies are simulated embeddings. `--quick` is the same, with real images only for the fewest.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from measuring import MISLABELLED, Results, add_options, made, print_table, small_backbone

from fusion.data.sources.simulate import simulate_hdf5
from fusion.data.splits.assignment import SMALLEST_CLASS
from fusion.data.storage import layout
from fusion.data.surveys.schemas import read_schema

REAL = 1000
# Two classes of the fewest galaxies that can be split.
SMALLEST = 2 * SMALLEST_CLASS
# A study of the smallest set would have no validation set, so it takes the demo's galaxies.
SMALLEST_DEMO = 60
ONE_CELL = ("--augmentations", "flips", "--fractions", 1, "--max-epochs", 1, "--image-size", 64, "--batch-size", 32)

WIDTH, TRAITS, CLASSES, VOLUNTEERS = 768, 24, 5, 40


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


def simulated_embeddings(size: int, folder: Path) -> None:
    """Write two samples whose embeddings, classes, numbers and votes all follow from a few hidden traits."""
    rng, tree = np.random.default_rng(0), read_schema("gzd5")
    embed, answer, means = (rng.normal(size=(TRAITS, n)) for n in (WIDTH, len(tree.columns), CLASSES))
    for name in ("old", "new"):
        codes = np.arange(size) % min(CLASSES, size // SMALLEST_CLASS)
        traits, ids = rng.normal(size=(size, TRAITS)) + 0.6 * means.T[codes], [f"{name}-{row}" for row in range(size)]
        np.save(folder / f"{name}.npy", (traits @ embed + rng.normal(size=(size, WIDTH))).astype(np.float32))
        table = {"id": ids, "label": [f"class {code}" for code in codes], "redshift": rng.uniform(0.01, 0.2, size)}
        pd.DataFrame({**table, "mass": traits[:, 0] + rng.normal(size=size)}).to_csv(
            folder / f"{name}.csv", index=False
        )
        odds = np.exp(0.2 * traits @ answer)
        shares = odds / tree.spread(tree.totals(odds))
        votes = rng.poisson(VOLUNTEERS * shares * tree.spread(tree.asked(shares)))
        pd.DataFrame(votes, pd.Index(ids, name="id"), tree.columns).to_csv(folder / f"{name}-votes.csv")


def measure_conclusions(results: Results, size: int, simulated: Path) -> None:
    """Time what starts from embeddings."""
    top = results.folder / str(size)
    work, predicted = top / "imported", top / "classes.parquet"

    def step(name: str, *arguments: object) -> None:
        results.measure(name, size, work, *arguments)

    step("`extract-features` --import", simulated / "old.csv", "--import", simulated / "old.npy")
    step("`similar`", "old-0", "old-2", "--unlike", "old-1", "--out", top / "similar.parquet")
    step("`outliers`", "--out", top / "outliers.parquet")
    step("`train`")
    step("`predict` --features", simulated / "new.csv", "--features", simulated / "new.npy", "--out", predicted)
    step("`fractions` --by", predicted, "--by", "redshift", "--out", top / "fractions.parquet")
    step("`train` --target", "--target", "mass")
    step("`train` --votes", "--votes", simulated / "old-votes.csv")


def measure_shipped(results: Results, size: int, source: Path) -> None:
    """Time what reads images with the shipped weights. `adapt` finds the embeddings of `predict` in the cache."""
    top, zoo = results.folder / str(size), ("--model", "galaxy-zoo")
    results.measure("`predict` --model galaxy-zoo", size, top / "zoo", source, *zoo, "--out", top / "zoo.parquet")
    results.measure("`adapt` --model galaxy-zoo, cached", size, top / "zoo", source, *zoo)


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
    parser.add_argument("--further", action="store_true")
    parser.add_argument("--quick", action="store_true")
    add_options(parser, [])
    arguments = parser.parse_args()
    folder, real = arguments.folder.absolute(), arguments.data.absolute() / "galaxy10-1000"
    further = arguments.further or arguments.quick
    sizes = arguments.sizes or [SMALLEST, REAL, 30_000 if further else 17_736]

    def images(size: int) -> tuple[Path, Path]:
        if size <= REAL:
            return made(
                folder / f"real-{size}", partial(real_galaxies, real, size)
            ) / "catalogue.csv", real / "sdss.csv"
        place = made(folder / f"hdf5-{size}", partial(simulated_galaxies, size))
        return place / "gzip.h5", place / "gzip-photometry.csv"

    results = Results(folder / ("further" if further else "commands"), arguments)
    for size in sizes:
        if not further:
            measure(results, size, *images(size), small_backbone(folder))
            continue
        measure_conclusions(results, size, made(folder / f"embeddings-{size}", partial(simulated_embeddings, size)))
        if size == min(sizes) or not arguments.quick:
            measure_shipped(results, size, images(size)[0])
    header = [name for size in sizes for name in (f"{size:,}: command (s)", "function (s)", "GB")]
    rows = (
        [step, *(cell for size in sizes for cell in results.cells(step, size, "command", "function", "gb"))]
        for step in results.found
    )
    print_table(["Command", *header], rows)
    results.require_all()


if __name__ == "__main__":
    main()

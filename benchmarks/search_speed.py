"""The time and memory of a search among very many random embeddings, and of a refit of the labelling loop.

    python benchmarks/search_speed.py SCRATCH [GALAXIES]

The work folder is made in another process, so that the peak memory is that of loading and searching. It takes 3 GB of
disk for a million galaxies, and is deleted at the end.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fusion
from fusion.data.copies.provenance import Provenance
from fusion.data.sources.binding import open_job
from fusion.features.store import Features
from fusion.search.loop import advise
from fusion.search.space import Space

WIDTH, LABELLED_SAMPLE = 768, 100_000


def make(folder, count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(count), "ra": rng.uniform(0, 360, count), "dec": rng.uniform(-60, 60, count)})
    table.to_parquet(folder / "catalogue.parquet")
    with open_job(folder / "catalogue.parquet", folder / "run") as (workdir, source):
        about = {"recipe": None, "image_digest": source.image_digest, "failures": {}}
        embeddings = rng.random((count, WIDTH), np.float32)
        Features(source.table.index, embeddings, Provenance(), about).write(workdir / "features.zarr")


def timed(name, work):
    start, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(f"{name}: {time.perf_counter() - start:.2f} s ({time.process_time() - cpu:.2f} s of CPU)", flush=True)
    return result


def main(scratch, count=1_000_000):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        maker = multiprocessing.Process(target=make, args=(Path(folder), int(count)))
        maker.start()
        maker.join()
        search = timed(f"Loading {int(count):,}", lambda: fusion.Search(Path(folder, "run")))
        for start in (0, 10):
            timed("Similar, top 100", lambda start=start: search.similar(range(start, start + 10), top=100))
        timed("Outliers, top 100", lambda: search.outliers(top=100))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    space = Space.of(search.space.ids[:LABELLED_SAMPLE], search.space.vectors[:LABELLED_SAMPLE])
    labels = pd.DataFrame({"label": list("abcdefghij") * 200, "chosen": ["random", "model", "model", "model"] * 500})
    for seek in (None, "a"):
        name = f"Refit on 2,000 labels of 10 classes among {len(space.ids):,}, seeking {seek}"
        timed(name, lambda seek=seek: advise(space, labels.set_axis(space.ids[:2000]), seek=seek))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Make and embed the images that the shipped models learn from: Galaxy Zoo galaxies as other surveys might show them.

Usage: renderings.py DATA LARGE OUT, where LARGE has the 28,793 galaxies of Dai & Tong (2018) in a folder a class.
OUT gets numbered sources, each a random share of the whole, with its default embeddings in work/. It resumes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from PIL import Image

import fusion
from fusion.data.images.pictures import read_picture
from fusion.features.training.conditions import observed_otherwise

CHUNK, IMAGES = 3000, 21_000
# How many changed copies each galaxy gets. One in so many of the large set is left as it is.
COPIES = {"gz2-fractions-5000": 1, "gz2-tree-1000": 2, "gz-rings-470": 2}
RARE_COPIES, RARE_BELOW, UNCHANGED = 3, 1000, 5


def plan(data: Path, large: Path) -> pd.DataFrame:
    """Return a row for each image to make, in a random order."""
    rows = []
    for folder in sorted(large.iterdir()):
        files = sorted(folder.iterdir())
        rows += [(file, "large") for file in files] * (RARE_COPIES if len(files) < RARE_BELOW else 1)
    for name, copies in COPIES.items():
        rows += [(file, name) for file in sorted((data / name / "images").iterdir())] * copies
    table = pd.DataFrame(rows, columns=["origin", "set"]).sample(frac=1, random_state=0, ignore_index=True)
    unchanged = (table["set"] == "large") & (table.index % UNCHANGED == 0)
    return table.assign(galaxy=[file.stem for file in table["origin"]], kind=np.where(unchanged, "original", "changed"))


def render(origin: Path, kind: str, number: int, folder: Path) -> str:
    """Write one image, and return its name."""
    rng = np.random.default_rng(number)
    path = folder / f"{number}.{'png' if kind == 'changed' and rng.random() < 0.4 else 'jpg'}"
    if kind == "original":
        origin.copy(path)
    else:
        picture = Image.fromarray(observed_otherwise(read_picture(origin), rng))
        picture.save(path, quality=int(rng.integers(70, 96)), compress_level=1)
    return path.name


def main(data: Path, large: Path, out: Path) -> None:
    for number, rows in plan(data, large).head(IMAGES).groupby(lambda row: row // CHUNK):
        folder = out / f"{number:02}"
        if not (catalogue := folder / "catalogue.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            jobs = (delayed(render)(row.origin, row.kind, row.Index, folder) for row in rows.itertuples())
            files = Parallel(-1, prefer="threads")(jobs)
            rows.drop(columns="origin").assign(file=files).to_csv(catalogue, index_label="id")
        fusion.extract_features(catalogue, folder / "work")
        print(f"{folder} is embedded", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

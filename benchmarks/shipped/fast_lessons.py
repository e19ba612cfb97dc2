"""Gather what the fast backbone learns from: frames of galaxies, and the default backbone's embeddings of them.

Usage: fast_lessons.py DATA LARGE WORKDIR RENDERINGS OUT.npz. LARGE has the 28,793 galaxies of Dai & Tong (2018) in a
folder a class, WORKDIR has their default split, and RENDERINGS is the output of renderings.py. No galaxy of that
split's test set or of galaxy10-1000 is kept, as far as names, positions and pixels tell.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.coordinates import SkyCoord
from joblib import Parallel, delayed
from renderings import render

import fusion
from fusion.data.copies.matching import find_duplicates, load_roster
from fusion.data.images.decoding import read_rgb
from fusion.data.storage.layout import FEATURES
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.frames import first_frame
from fusion.features.store import Features

# The student's frame, with a margin to turn in.
WIDE = EncoderSettings("centre", 96, 1, span=3.36)
UNCHANGED = {"gz2-fractions-5000": "images", "gz2-tree-1000": "images", "gz-rings-470": "catalogue.csv"}
# The rings are the only images from a deep survey, so each is rendered this many times more.
RING_COPIES = 4


def near_galaxy10(data):
    """Return as `held_out` does any rings within 30″ of a galaxy of galaxy10-1000. Their names are their positions."""
    names = [file.stem for file in (data / "gz-rings-470" / "images").iterdir()]
    scored = pd.read_csv(data / "galaxy10-1000" / "catalogue.csv")
    here = SkyCoord([SkyCoord(name, unit=("hourangle", "deg")) for name in names])
    apart = here.match_to_catalog_sky(SkyCoord(scored["ra"], scored["dec"], unit="deg"))[1].arcsec
    return {("gz-rings-470", name) for name, arcsec in zip(names, apart, strict=True) if arcsec <= 30}


def held_out(data, large, workdir):
    """Return the galaxies that must not be learned from, each as its set and its file's name."""
    source, parts = fusion.open_source(large), pd.read_csv(workdir / "split.csv", dtype=str).set_index("id")["split"]
    test = load_roster(source, cache := workdir / "cache.sqlite").loc[parts.index[parts == "test"]]
    names = [galaxy.path.stem for galaxy in source.galaxies() if galaxy.id in test.index]
    # The Kaggle set shares its names with the large one. The other does not, and is compared by its pixels.
    barred = {(name, galaxy) for name in ("large", "gz2-fractions-5000") for galaxy in names}
    tree = fusion.open_source(data / "gz2-tree-1000" / "images")
    copies = set(find_duplicates(load_roster(tree, cache), test, cache)["first"])
    barred |= {("gz2-tree-1000", galaxy.path.stem) for galaxy in tree.galaxies() if galaxy.id in copies}
    return barred | near_galaxy10(data)


def more_rings(data, folder):
    """Render the rings again, and return their catalogue."""
    if not (catalogue := folder / "catalogue.csv").exists():
        folder.mkdir(exist_ok=True)
        origins = sorted((data / "gz-rings-470" / "images").iterdir()) * RING_COPIES
        jobs = (delayed(render)(file, "changed", number, folder) for number, file in enumerate(origins, 10**6))
        rows = {"file": Parallel(-1, prefer="threads")(jobs), "galaxy": [file.stem for file in origins]}
        pd.DataFrame(rows).assign(set="gz-rings-470").to_csv(catalogue, index_label="id")
    return catalogue


def lesson(source, workdir):
    """Return a source's frames, the teacher's embeddings, and a table of each image's set and galaxy."""
    if not (workdir / FEATURES).exists():
        fusion.extract_features(source, workdir)
    taught, listed = (
        Features.read(workdir / FEATURES),
        {each.id: each for each in fusion.open_source(source).galaxies()},
    )
    galaxies = [listed[name] for name in taught.ids]
    frames = Parallel(-1, prefer="threads")(map(delayed(lambda each: first_frame(WIDE, read_rgb(each))), galaxies))
    if source.parent.name in UNCHANGED:
        names = pd.DataFrame({"set": source.parent.name, "galaxy": [galaxy.path.stem for galaxy in galaxies]})
    else:
        names = pd.read_csv(source, dtype=str).set_index("id").loc[taught.ids, ["set", "galaxy"]]
    return np.stack(frames), taught.embeddings, names


def main(data, large, workdir, renderings, out):
    barred = held_out(data, large, workdir)
    parts = [lesson(data / name / inside, renderings / name) for name, inside in UNCHANGED.items()]
    for catalogue in [*sorted(renderings.glob("[0-9][0-9]/catalogue.csv")), more_rings(data, renderings / "rings")]:
        parts.append(lesson(catalogue, catalogue.parent / "work"))
    frames, embeddings, names = zip(*parts, strict=True)
    names = pd.concat(names, ignore_index=True)
    kept = ~pd.MultiIndex.from_frame(names).isin(barred)
    columns = {name: values.to_numpy(str)[kept] for name, values in names.items()}
    np.savez(out, frames=np.concatenate(frames)[kept], embeddings=np.concatenate(embeddings)[kept], **columns)
    print(names[kept].groupby("set")["galaxy"].agg(["size", "nunique"]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

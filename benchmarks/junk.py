"""How often `predict` flags ordinary galaxies and junk, and how often it calls a batch unlike the training set.

    python benchmarks/junk.py WORKDIR OTHER_SOURCE [RINGS]

WORKDIR holds the features of a labelled source, from whose images the sky, the stars and the changed galaxies are made.
No net is trained for them: each draw of labels fits the tests alone. RINGS is a source with a class called ring.
"""

import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import sep

from fusion.data.copies.matching import load_roster
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.binding import bound_source
from fusion.data.sources.simulate import simulate_galaxy
from fusion.data.sources.source import in_memory, open_source
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import find_backbone
from fusion.features.embedding import Embedder
from fusion.features.store import Features
from fusion.model.classes import Classes
from fusion.model.classifier import fit_classifier
from fusion.model.looks import looks, usual_limits
from fusion.model.novelty import Novelty
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits

# The first so many galaxies of a shuffled source are changed. They train only as tight crops.
CHANGED = 140
JUNK = ("real sky", "noise", "real stars", "simulated stars", "another survey")
# Classes, labels a class (None for all that are not changed), and draws.
SAMPLES = [(2, 7, 40), (2, 14, 20), (5, 14, 10), (10, 7, 5), (10, 14, 5), (5, 70, 3), (None, None, 1)]
BATCHES = (1, 5, 10, 30, 100)


def real_sky(rgb):
    """The emptiest corner of a cutout, mirrored out to full size."""
    side = len(rgb) // 3
    corner = min((np.rot90(rgb, turns)[:side, :side] for turns in range(4)), key=lambda patch: patch.std())
    return np.pad(corner, ((side, len(rgb) - 2 * side),) * 2 + ((0, 0),), mode="symmetric")


def real_star(rgb):
    """A bright, round, compact source from the edge of a cutout, moved to the centre of that cutout's sky."""
    size, grey = len(rgb), rgb.mean(axis=-1)
    reach, centre = size // 10, size // 2
    found = pd.DataFrame(sep.extract(grey - np.median(grey), 25, minarea=12))
    inside = (found[["x", "y"]] - centre).abs().max(axis=1) < centre - reach - 2
    apart = np.hypot(found["x"] - centre, found["y"] - centre) > size / 3.5
    found = found[inside & apart & (found["peak"] > 190) & (found["b"] > 0.88 * found["a"]) & (found["a"] < size / 55)]
    if found.empty:
        return None
    x, y = found.nlargest(1, "flux")[["x", "y"]].round().to_numpy(int)[0]
    moved = np.roll(rgb, (centre - y, centre - x), axis=(0, 1))
    distance = np.hypot(*np.ogrid[-centre : size - centre, -centre : size - centre])
    share = np.clip(3 * (1 - distance / reach), 0, 1)[..., None]
    return np.rint(share * moved + (1 - share) * real_sky(rgb)).astype(np.uint8)


def noise(rng, size):
    """Uniform noise, or Gaussian noise of any level and grain."""
    if rng.random() < 0.25:
        return rng.integers(256, size=(size, size, 3), dtype=np.uint8)
    grain = cv2.GaussianBlur(rng.normal(size=(size, size, 3)), (0, 0), rng.uniform(0.1, 1.5))
    return np.clip(rng.uniform(10, 120) + rng.uniform(3, 50) * grain / grain.std(), 0, 255).astype(np.uint8)


def cropped(rgb, share=0.5):
    """The middle of a cutout."""
    margin = round(len(rgb) * (1 - share) / 2)
    return rgb[margin:-margin, margin:-margin]


def as_bytes(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def changed_cutouts(source):
    """Junk, and real galaxies changed in one way each, which are the first of the `order` that is returned too."""
    rng, galaxies = np.random.default_rng(1), source.galaxies()
    order = rng.permutation(len(galaxies))
    images = [read_rgb(galaxies[row]) for row in order[:400]]
    stars = (star for star in map(real_star, images) if star is not None)
    return order, {
        "real sky": [real_sky(rgb) for rgb in images[:30]],
        "real stars": list(islice(stars, 60)),
        "noise": [noise(rng, len(images[0])) for _ in range(20)],
        "simulated stars": [simulate_galaxy("star", rng).rgb() for _ in range(20)],
        "tight crops": [cropped(rgb) for rgb in images[:CHANGED]],
        "blurred by 2 px": [cv2.GaussianBlur(rgb, (0, 0), 2) for rgb in images[:60]],
        "blurred by 1 px": [cv2.GaussianBlur(rgb, (0, 0), 1) for rgb in images[:40]],
        "noisier by 15 levels": [as_bytes(rgb + rng.normal(0, 15, rgb.shape)) for rgb in images[:50]],
        "gamma of 0.7": [as_bytes(255 * (rgb / 255) ** 0.7) for rgb in images[:40]],
    }


def fitted(x, seen, codes, rows):
    return Novelty.fit(x[rows], codes[rows], usual_limits(seen[rows], codes[rows]), x[:0])


def flagged(novelty, x, seen):
    return novelty(x, seen)[0] > 1


def one_draw(rng, x, seen, codes, changed, classes, labels):
    """Return what is flagged, and which batches are unlike the training set, for one draw of labels."""
    chosen = rng.permutation(codes.max() + 1)[:classes]
    like, rows = np.isin(codes, chosen), np.arange(len(x))
    drawn = np.concatenate([rng.permutation(rows[CHANGED:][codes[CHANGED:] == code])[:labels] for code in chosen])
    novelty, rest = fitted(x, seen, codes, drawn), np.setdiff1d(rows[like], drawn)
    flags = flagged(novelty, x, seen)
    each, batch = {"ordinary": flags[rest].mean()}, {}
    for kind, (values, look) in changed.items():
        kept = np.ones(len(values), bool) if kind in JUNK else like[: len(values)]
        found = flagged(novelty, values[kept], look[kept])
        each[kind], batch[kind] = found.mean(), bool(novelty.of_batch(values[kept], found.sum()))
    tight, look = changed["tight crops"]
    crops = np.concatenate([rng.permutation(np.flatnonzero(codes[:CHANGED] == code))[:labels] for code in chosen])
    wider = np.setdiff1d(rows[like], crops)
    of_crops = fitted(tight, look, codes, crops)
    # Crops that are enlarged to the full side have about the same embeddings and thumbnails.
    for kind, scale in {"wider than trained": 1, "wider, at the same side": [2, 2, 1, 1]}.items():
        of_crops = replace(of_crops, limits=usual_limits(look[crops] * scale, codes[crops]))
        found = flagged(of_crops, x[wider], seen[wider])
        each[kind], batch[kind] = found.mean(), bool(of_crops.of_batch(x[wider], found.sum()))
    pools = {"ordinary": rest, "one class": rest[codes[rest] == chosen[0]], "training": drawn}
    for kind, pool in pools.items():
        batches = [pool, *(rng.choice(pool, size, replace=False) for size in BATCHES if size < len(pool))]
        batch[kind] = np.mean([bool(novelty.of_batch(x[some], flags[some].sum())) for some in batches])
    return each, batch


def ring_search(source, x, seen):
    """Train on a few rings and other galaxies, and count the flags among the best candidates of the rest."""
    codes, rng = (source.table["label"] == "ring").to_numpy(int), np.random.default_rng(0)
    for rings, others in ((7, 7), (14, 14), (10, 150)):
        counts = []
        for seed in range(3):
            few = [rng.permutation(np.flatnonzero(codes == code))[:count] for code, count in enumerate((others, rings))]
            drawn = np.concatenate(few)
            rows = Rows({"image": x[drawn]}, Classes(("other", "ring")), codes[drawn], drawn, seen[drawn])
            classifier = fit_classifier(rows, seed).classifier
            rest = np.setdiff1d(np.arange(len(x)), drawn)
            passes = classifier.calibration.probabilities(sample_logits(classifier.net, {"image": x[rest]}))
            best = rest[np.argsort(-passes.mean(axis=0)[:, 1])[:40]]
            counts.append(int(flagged(classifier.novelty, x[best], seen[best]).sum()))
        print(f"Flagged of the best 40 candidates, from {rings} rings and {others} others: {counts}")


def main(workdir, other, rings=None):
    folder, rng = Workdir(Path(workdir)), np.random.default_rng(0)
    source, about = bound_source(folder), Features.read(folder / "features.zarr").about
    embed = Embedder.as_recorded(about["recipe"], find_backbone(about, folder.path), folder.cache)

    def measured(some):
        return embed(some.galaxies(), some.path).embeddings, looks(load_roster(some, folder.cache))

    order, cutouts = changed_cutouts(source)
    changed = {kind: measured(in_memory(images)) for kind, images in cutouts.items()}
    others = open_source(other).galaxies()
    changed["another survey"] = measured(in_memory([others[row].path for row in rng.permutation(len(others))[:100]]))
    x, seen = (values[order] for values in measured(source))
    codes = pd.factorize(source.table["label"])[0][order]
    flags, batches = {}, {}
    for classes, labels, draws in SAMPLES:
        if (classes or 0) <= codes.max() + 1:
            results = [one_draw(rng, x, seen, codes, changed, classes, labels) for _ in range(draws)]
            each, batch = map(pd.DataFrame, zip(*results, strict=True))
            name, ordinary = f"{classes} x {labels}" if classes else "all", each["ordinary"]
            flags[name] = {"worst draw": ordinary.max(), "draws above 5%": (ordinary > 0.05).mean(), **each.mean()}
            batches[name] = batch.mean()
    for title, shares in {"Galaxies flagged": flags, "Batches unlike the training set": batches}.items():
        print(f"{title}, in %, by classes x labels a class\n{(100 * pd.DataFrame(shares)).round(1).to_string()}\n")
    if rings:
        ring_search(opened := open_source(rings), *measured(opened))


if __name__ == "__main__":
    main(*sys.argv[1:])

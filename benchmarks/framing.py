"""Does a model hold when its galaxies are cut out another way?

    python benchmarks/framing.py SOURCE WORKDIR [--galaxies 250]

WORKDIR holds SOURCE's default features. A linear probe is trained on the cutouts as they are, and scored out of fold
on changed ones. For comparison, the same is done with a frame fixed to the central 168/256 of the cutout.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fusion
from fusion.data.images.decoding import read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.storage.workdir import Workdir
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.features.embedding import Embedder


def cropped(rgb, left, top, share):
    x, y, side = (round(each * len(rgb)) for each in (left, top, share))
    return rgb[y : y + side, x : x + side]


CHANGES = {
    "As trained": lambda rgb: rgb,
    "Cropped to 60%": lambda rgb: cropped(rgb, 0.2, 0.2, 0.6),
    "Padded with black to 175%": lambda rgb: np.pad(rgb, [[round(0.375 * len(rgb))] * 2] * 2 + [[0, 0]]),
    "Off centre by 15% of the side": lambda rgb: cropped(rgb, 0, 0.05, 0.8),
    "Resampled to 160 pixels": lambda rgb: cv2.resize(rgb, (160, 160), interpolation=cv2.INTER_AREA),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--galaxies", type=int, default=250)
    given = parser.parse_args()
    source, backbone = fusion.open_source(given.source), open_backbone(DEFAULT_BACKBONE)
    galaxies, labels = source.galaxies(), source.table["label"].to_numpy(str)
    chosen = np.sort(np.random.default_rng(0).permutation(len(galaxies))[: given.galaxies])
    following = backbone.settings_for("centre")
    columns = []
    for encoding in (following, replace(following, span=None, field=168 / 256)):
        embed = Embedder(backbone, encoding, "auto", 1, False, Workdir(given.workdir).cache)
        trained, cells = embed(galaxies, source.path).embeddings, []
        probes = [
            (make_pipeline(StandardScaler(), RidgeClassifier(800)).fit(trained[train], labels[train]), test)
            for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(trained, labels)
        ]
        for change in CHANGES.values():
            done = embed([Galaxy(str(n), np.array(change(read_rgb(galaxies[n])))) for n in chosen], source.path)
            right = sum(
                ((p.predict(done.embeddings) == labels[chosen]) & np.isin(chosen, test)).sum() for p, test in probes
            )
            cautioned = f" | {len(done.cautions) / len(chosen):.0%}" if encoding.span else ""
            cells.append(f"{right / len(chosen):.3f}{cautioned}")
        columns.append(cells)
    print("| Cutouts | Accuracy | With a caution | Accuracy with a fixed frame |\n" + "|---" * 4 + "|")
    for row in zip(CHANGES, *columns, strict=True):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()

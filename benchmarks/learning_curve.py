"""Does fine-tuning pay? Accuracy against the number of labels, with a frozen backbone and with a tuned one.

    python benchmarks/learning_curve.py LARGE SPLIT OUT [--backbone fast] [--labels 100 300 1000 5000] [--scored N]

LARGE has images in a folder a class, and SPLIT is its split.csv. The labels are drawn from outside the test set, and
include those that validate. Every model sees images alone, and is scored on the test set. It resumes.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

import fusion
from fusion.features.backbones.backbone import DEFAULT_BACKBONE

# The default split's share of validation galaxies, among those that are not for the test.
VALIDATING = 15 / 85


def drawn(galaxies, labels, scored):
    """Return the test set and so many other galaxies, with at least two of each class to train on."""
    shuffled = galaxies.sample(frac=1, random_state=0)
    others, test = (shuffled[(shuffled["split"] == "test") == wanted] for wanted in (False, True))
    first = others.groupby("label").cumcount() < 2
    train, val = train_test_split(others[~first].head(labels - first.sum()), test_size=VALIDATING, random_state=0)
    return pd.concat([pd.concat([others[first], train]).assign(split="train"), val.assign(split="val"), test[:scored]])


def right(table, folder, split, backbone):
    """Train the fusion net on a backbone's embeddings, and return whether it gets each test galaxy right."""
    fusion.extract_features(table, folder, backbone=backbone)
    fusion.train(folder, split=split)
    found = fusion.estimate_uncertainty(folder).table.set_index("id")
    return found["predicted"] == found["label"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("large", "split", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--labels", type=int, nargs="+", default=[100, 300, 1000, 5000])
    parser.add_argument("--scored", type=int, help="use only so many of the test set")
    given = parser.parse_args()
    source = fusion.open_source(given.large)
    galaxies = source.table[["label"]].assign(file=[str(galaxy.path.resolve()) for galaxy in source.galaxies()])
    galaxies = galaxies.join(pd.read_csv(given.split, dtype=str).set_index("id")["split"], how="inner")
    print("| Labels | Frozen | Tuned | Gain | The tuned network's own head |\n" + "|---" * 5 + "|")
    for labels in given.labels:
        (folder := given.out / str(labels)).mkdir(parents=True, exist_ok=True)
        table = drawn(galaxies, labels, given.scored).rename_axis("id").reset_index()
        table[["id", "split"]].to_csv(split := folder / "split.csv", index=False)
        table.drop(columns="split").to_csv(catalogue := folder / "catalogue.csv", index=False)
        frozen = right(catalogue, folder / "work", split, given.backbone)
        done = fusion.finetune(catalogue, folder / "work", split=split, backbone=given.backbone)
        tuned = right(catalogue, folder / "work", split, done.folder)
        gain = (tuned.astype(float) - frozen).dropna()
        cells = f"{frozen.mean():.3f} | {tuned.mean():.3f} | {gain.mean():+.3f} ± {gain.sem():.3f}"
        print(f"| {labels:,} | {cells} | {done.record['test']['accuracy']:.3f} |", flush=True)


if __name__ == "__main__":
    main()

"""Score the model galaxy-zoo on another survey: the eight classes of Galaxy10 that map to its five.

Usage: galaxy_zoo.py CATALOGUE WORKDIR [MODEL]
"""

import sys

import pandas as pd

import fusion
from fusion.data.splits.assignment import class_codes
from fusion.data.splits.scores import classification_scores
from fusion.uncertainty.quality import calibration_error, calibration_interval

FIVE = {
    "Round Smooth": "round",
    "In-between Round Smooth": "in-between",
    "Cigar Shaped Smooth": "cigar",
    **dict.fromkeys(("Edge-on with Bulge", "Edge-on without Bulge"), "edge-on"),
    **dict.fromkeys(("Barred Spiral", "Unbarred Loose Spiral", "Unbarred Tight Spiral"), "spiral"),
}


def main(catalogue, workdir, model="galaxy-zoo"):
    whole = fusion.predict(catalogue, workdir, model=model)
    table, names = whole[whole["label"].isin(FIVE)], whole.attrs["classes"]
    truth = table["label"].map(FIVE)
    scores = classification_scores(class_codes(truth, names), class_codes(table["predicted"], names), names)
    confidence, correct = table["confidence"].to_numpy(), (truth == table["predicted"]).to_numpy()
    covered = pd.Series([name in each for name, each in zip(truth, table["prediction_set"], strict=True)])
    print(pd.crosstab(truth, table["predicted"]))
    for name, value, (low, high) in (
        ("Balanced accuracy", scores["balanced_accuracy"], scores["balanced_accuracy_interval"]),
        ("ECE", calibration_error(confidence, correct), calibration_interval(confidence, correct)),
    ):
        print(f"{name} {value:.3f} ({low:.3f} to {high:.3f})")
    print(f"Accuracy {correct.mean():.3f}, mean confidence {confidence.mean():.3f}")
    print(f"90% sets cover {covered.mean():.3f}, with {table['prediction_set'].map(len).mean():.2f} classes")
    print(f"Flagged as unlike the training set: {table['unlike_training'].mean():.1%}")
    answers = ("smooth-or-features_smooth", "edgeon_yes", "bar_bar", "spiral_spiral", "odd_yes")
    print(whole.groupby("label")[[f"{name}_fraction" for name in answers]].mean().round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

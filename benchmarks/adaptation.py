"""Adapt a model of Galaxy Zoo 2 (SDSS) to Galaxy10 (DECaLS), and back, with labels drawn at random.

    python benchmarks/adaptation.py GALAXY10_WORKDIR GZ2_WORKDIR [--draws N] [--alone N] [--model galaxy-zoo]

Both work folders hold embeddings. Galaxy10 gives its eight classes that map to the five of Galaxy Zoo 2. The old model
is trained on all of one survey's embeddings, and every score is on the other's galaxies whose labels were not drawn.
The first --alone draws also train a model on the drawn labels alone, as `fusion train` would. With --model, a saved
model of the five classes is adapted to Galaxy10 instead.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from galaxy_zoo import FIVE

from fusion.data.splits.scores import balanced_accuracy
from fusion.data.storage.workdir import Workdir
from fusion.model.adaptation.fitting import fit_adapted
from fusion.model.classes import Classes
from fusion.model.classifier import Classifier, fit_classifier
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE
from fusion.model.parallel import threads_for
from fusion.model.rows import Rows
from fusion.model.sampling import PASSES, sample_logits
from fusion.model.saved import SavedModel
from fusion.model.target import Coverage

TARGET = Classes(tuple(dict.fromkeys(FIVE.values())))


def survey(workdir, target=TARGET, modalities=(IMAGE,)):
    """Return a work folder's galaxies of the five classes."""
    job = Job.load(Workdir(Path(workdir)), modalities)
    labels = job.sample.roster.loc[job.usable, "label"].replace(FIVE)
    labels = labels[labels.isin(target.names)]
    rows = job.rows(labels.index, target)
    return Rows(rows.inputs, target, target.truth(labels.to_frame()), rows.groups, rows.looks)


def scores(classifier, rows):
    """Score the answers that `fusion predict` would give."""
    table, arrays = classifier.assess(rows.stored, rows.looks, Coverage(), PASSES, 0)
    right, everyone = rows.target.truth(table.assign(label=table["predicted"])) == rows.truth, np.arange(len(rows))
    return {
        "accuracy": right.mean(),
        "balanced": balanced_accuracy(rows.truth, right),
        "log loss": -np.log(arrays["passes"].mean(axis=0)[everyone, rows.truth]).mean(),
        "confidence less accuracy": table["confidence"].mean() - right.mean(),
        "coverage": arrays["sets"][everyone, rows.truth].mean(),
        "set size": arrays["sets"].sum(axis=1).mean(),
        "mutual information": table["mutual_information"].mean(),
    }


def compare(title, old, rows, options):
    softened = replace(old, calibration=old.calibration.softened(sample_logits(old.net, rows.stored)), adapted_on=0)
    found = [
        {"labels": 0, "draw": 0, "model": name, **scores(model, rows)}
        for name, model in {"old": old, "adapted": softened}.items()
    ]
    for count in options.labels:
        for draw in range(options.draws):
            drawn = np.isin(rows.groups, np.random.default_rng([count, draw]).permutation(rows.groups)[:count])
            models = {"old": old, "adapted": fit_adapted(old.net, rows[drawn], np.eye(rows.target.outputs), draw)}
            if draw < options.alone:
                models["alone"] = fit_classifier(rows[drawn], draw).classifier
            found += [
                {"labels": count, "draw": draw, "model": name, **scores(model, rows[~drawn])}
                for name, model in models.items()
            ]
    table = pd.DataFrame(found).set_index(["labels", "model", "draw"])
    print(f"\n{title}\n{table.groupby(['labels', 'model']).mean().round(3).to_string()}")
    for count in options.labels:
        each = table.loc[count].unstack("model")
        gains = each["accuracy"].rsub(each["accuracy", "adapted"], axis=0).drop(columns="adapted")
        wins = ", ".join(f"{name} in {(gain > 0).sum()} of {gain.count()}" for name, gain in gains.items())
        gaps, covered = each["confidence less accuracy", "adapted"].abs(), each["coverage", "adapted"]
        print(
            f"{count} labels: beats {wins}; confidence within 0.04 in {(gaps <= 0.04).sum()} (mean gap "
            f"{gaps.mean():.3f}); covers 0.87 in {(covered >= 0.87).sum()} (least {covered.min():.3f})",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("galaxy10")
    parser.add_argument("gz2")
    parser.add_argument("--labels", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--alone", type=int, default=5)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    with threads_for(0):
        if options.model:
            old = Classifier.of(SavedModel.open(options.model))
            compare(f"{options.model} to Galaxy10", old, survey(options.galaxy10, old.target, old.net.widths), options)
            return
        surveys = {"Galaxy Zoo 2": survey(options.gz2), "Galaxy10": survey(options.galaxy10)}
        for first, second in (list(surveys), list(surveys)[::-1]):
            compare(f"{first} to {second}", fit_classifier(surveys[first], 0).classifier, surveys[second], options)


if __name__ == "__main__":
    main()

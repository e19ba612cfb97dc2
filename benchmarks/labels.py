"""Does fusion earn its name? The net against its image branch and tuned linear probes, with few and with all labels.

    python benchmarks/labels.py WORKDIR [SEEDS]

WORKDIR holds features and tables. Every galaxy is scored out of fold, in 5 folds and with 3 seeds by default, by models
that saw 100, 300 or all of the other folds' labels. The probes are scikit-learn's, tuned on those labels alone.
Gains are paired, with 95% bootstrap intervals over galaxies; those that miss zero are in bold.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from fusion.data.splits.assignment import assign_folds
from fusion.data.splits.scores import balanced_accuracy
from fusion.data.storage.workdir import Workdir
from fusion.model.classes import Classes
from fusion.model.job import Job
from fusion.model.parallel import run_each
from fusion.steps.ablation import gains_by_class, paired_gain, score_fold

FOLDS, SIZES, FULL = 5, (100, 300, None), "full net"
PROBES = {
    "ridge probe": RidgeClassifierCV(np.geomspace(1, 1e4, 17), class_weight="balanced"),
    "logistic probe": GridSearchCV(
        LogisticRegression(class_weight="balanced", max_iter=1000, tol=1e-3),
        {"alpha": [333, 100, 33, 10, 1]},
        scoring="balanced_accuracy",
        cv=3,
    ),
}


def predictions(rows, out, size, seed):
    """Each model's classes for the rows held out."""
    pool = np.flatnonzero(~out)
    if size:
        pool = train_test_split(pool, train_size=size, stratify=rows.truth[pool], random_state=seed)[0]
    train, test, both = rows[pool], rows[out], rows[np.append(pool, np.flatnonzero(out))]
    variants = {"image": both.only(["image"]), FULL: both}
    if len(rows.stored) > 2:
        variants |= {f"image + {name}": both.only(["image", name]) for name in rows.stored if name != "image"}
    found = score_fold(variants, np.arange(len(both)) >= len(pool), None, np.zeros(len(both), bool), seed)
    found = {name: found[name]["predicted"] for name in variants}
    scale = StandardScaler().fit(train.inputs["image"]).transform
    for name, probe in PROBES.items():
        found[name] = probe.fit(scale(train.inputs["image"]), train.truth).predict(scale(test.inputs["image"]))
    return found


def gain(scores):
    low, high = scores["gain_interval"]
    mark = "**" * (low * high > 0)
    return f"{mark}{scores['gain']:+.3f}{mark} ({low:+.3f} to {high:+.3f})"


def table(corner, rows):
    print(f"| {corner} |", " | ".join(f"{size or 'All'} labels" for size in SIZES), "|")
    print("|---" * (1 + len(SIZES)) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")
    print()


def main(workdir, seeds="3"):
    job, seeds = Job.for_training(Workdir(Path(workdir)), None), int(seeds)
    classes = job.sample.source.classes
    rows = job.rows(job.usable.difference(job.seen.index), Classes(classes), most_looks=0)
    calls = [
        (rows, assign_folds(rows.truth, rows.groups, FOLDS, seed) == fold, size, seed)
        for size in SIZES
        for seed in range(seeds)
        for fold in range(FOLDS)
    ]
    correct = {size: {} for size in SIZES}
    for (_, out, size, *_), found in zip(calls, run_each("Fitting", predictions, calls, len(rows)), strict=True):
        for name, predicted in found.items():
            correct[size].setdefault(name, np.zeros(len(rows)))[out] += predicted == rows.truth[out]
    runs = [{name: counts / seeds for name, counts in each.items()} for each in correct.values()]

    fused = [name for name in runs[0] if "+" in name]
    pairs = [*((FULL, other) for other in (*PROBES, "image")), *((name, "image") for name in fused)]
    scores = {
        name.capitalize(): [f"{balanced_accuracy(rows.truth, run[name]):.3f}" for run in runs]
        for name in (*PROBES, "image", FULL)
    }
    gains = {
        f"{a.capitalize()}, gain over {b}": [gain(paired_gain(rows.truth, run[a] - run[b])) for run in runs]
        for a, b in pairs
    }
    table("Balanced accuracy", scores | gains)
    by_class = [gains_by_class(rows.truth, run[FULL] - run["image"], classes) for run in runs]
    table("Recall: full net's gain over image", {name: [gain(each[name]) for each in by_class] for name in by_class[0]})


if __name__ == "__main__":
    main(*sys.argv[1:])

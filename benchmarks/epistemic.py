"""Compare mutual information with and without the probes' posterior, on the embeddings of some work folders.

    python benchmarks/epistemic.py WORKDIR [WORKDIR ...]

A sixth of the galaxies stop training and calibrate, a quarter are scored, and the rest may train. Both rows of a pair
come from one net, calibrated anew for each. The first table is a mean over three such divisions. For the second, each
class in turn is left out of training, and its galaxies are to be told from the scored ones of the other classes.
"""

import copy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fusion.data.splits.assignment import assign_folds
from fusion.data.storage.workdir import Workdir
from fusion.model.classes import Classes, entropies
from fusion.model.fitting import fit_until_best
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE
from fusion.model.parallel import threads_for
from fusion.model.sampling import sample_logits
from fusion.uncertainty.quality import calibration_error

DIVISIONS, TWELFTHS = 3, (1, 3, 7)


def passes(train, val, test, seed):
    """Return by method the calibrated probabilities of every pass."""
    net = fit_until_best(train, val, seed)[0]
    plain, found = copy.deepcopy(net), {}
    plain.posteriors.clear()
    for name, each in {"dropout alone": plain, "with the posterior": net}.items():
        calibration = val.target.calibrate(sample_logits(each, val.stored), val.truth, train.truth)
        found[name] = calibration.probabilities(sample_logits(each, test.stored))
    return found


def against_labels(rows):
    for seed in range(DIVISIONS):
        part = assign_folds(rows.strata, rows.groups, 12, seed)
        val, test = rows[np.isin(part, (7, 8))], rows[part >= 9]
        for twelfths in TWELFTHS:
            for method, each in passes(rows[part < twelfths], val, test, seed).items():
                mean, (total, aleatoric) = each.mean(axis=0), entropies(each)
                right = mean.argmax(axis=1) == test.truth
                yield {
                    "labels": round(len(rows) * twelfths / 12),
                    "method": method,
                    "mutual information": (total - aleatoric).mean(),
                    "entropy": total.mean(),
                    "accuracy": right.mean(),
                    "log loss": -np.log(mean[np.arange(len(test)), test.truth]).mean(),
                    "ECE": calibration_error(mean.max(axis=1), right),
                }


def against_unknown_classes(rows):
    for code, name in enumerate(rows.target.names):
        part, unknown = assign_folds(rows.strata, rows.groups, 12, code), rows.truth == code
        others = Classes(tuple(each for each in rows.target.names if each != name))
        known, scored = replace(rows, target=others, truth=rows.truth - (rows.truth > code)), unknown | (part >= 9)
        train, val = known[~unknown & (part < 7)], known[~unknown & np.isin(part, (7, 8))]
        found = passes(train, val, rows[scored], code)
        information = {method: np.subtract(*entropies(each)) for method, each in found.items()}
        yield {"left out": name} | {key: roc_auc_score(unknown[scored], each) for key, each in information.items()}


def main(*workdirs):
    for workdir in workdirs:
        job = Job.load(Workdir(Path(workdir)), [IMAGE])
        rows = job.rows(job.usable, job.target(job.usable), 0)
        with threads_for(0):
            table = pd.DataFrame(against_labels(rows)).groupby(["labels", "method"]).mean()
            print(f"\n{job.sample.source.path}\n{table.round(3).to_string()}", flush=True)
            table = pd.DataFrame(against_unknown_classes(rows)).set_index("left out")
        table.loc["mean"] = table.mean()
        print(f"AUROC of mutual information\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

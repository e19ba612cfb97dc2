"""What the leak is worth: seen against unseen galaxies, with a frozen backbone as the control.

    python benchmarks/leak.py TUNED_WORKDIR FROZEN_WORKDIR

Both hold the features and tables of one source; the first's come from a backbone fine-tuned on the stratified split.
Seen and unseen galaxies are different galaxies, so part of their gap is chance. The frozen backbone shows that part.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fusion
from fusion.data.splits.scores import bootstrap
from fusion.data.storage.layout import FEATURES
from fusion.features.store import Features


def correct(workdir, **options):
    """Train in a copy of a work folder, and return by id whether each held-out galaxy was classified rightly."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(workdir, Path(scratch) / "run", ignore=shutil.ignore_patterns("earlier", "model"))
        fusion.train(copy, allow_leakage=True, **options)
        table = fusion.estimate_uncertainty(copy).table.set_index("id")
    return (table["label"] == table["predicted"]).astype(float)


def report(name, values, groups):
    """Print the mean over the first group, less that over the second if there is one."""

    def statistic(rows):
        means = [values.to_numpy()[rows][group[rows]].mean() for group in groups]
        return means[0] - sum(means[1:])

    low, high = bootstrap(statistic, len(values))
    print(f"  {name:44}{statistic(np.arange(len(values))):6.3f} ({low:.3f} to {high:.3f})")


def main(tuned, frozen):
    roles = Features.read(Path(tuned) / FEATURES).provenance.galaxies["role"]
    for title, options in {"permutation split": {"protocol": "permutation"}, "5 folds": {"cv": 5}}.items():
        both = pd.concat({"tuned": correct(tuned, **options), "frozen": correct(frozen, **options)}, axis=1)
        seen, unseen = both.index.isin(roles.index[roles == "trained"]), ~both.index.isin(roles.index)
        print(f"Fused on the {title}: {seen.sum()} held-out galaxies trained the backbone, {unseen.sum()} are unseen")
        report("accuracy, as it would be published", both["tuned"], [np.ones(len(both), bool)])
        report("accuracy on seen", both["tuned"], [seen])
        report("accuracy on unseen", both["tuned"], [unseen])
        report("seen less unseen", both["tuned"], [seen, unseen])
        report("the same with the frozen backbone", both["frozen"], [seen, unseen])
        report("the difference of the two, paired", both["tuned"] - both["frozen"], [seen, unseen])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Learn the votes of 4,000 Galaxy Zoo 2 galaxies, and score the model on 1,000 others.

    python benchmarks/votes.py IMAGES VOTES WORKDIR [MODALITIES ...]

The 4,000 are 3,400 to train and 600 to validate. Each of MODALITIES is a list such as image,morphometry, to compare.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fusion

TRAIN, VAL = 3400, 600


def main(images, votes, workdir, *compared):
    ids = fusion.open_source(images).table.index.sort_values()
    parts = np.select([np.arange(len(ids)) < end for end in (TRAIN, TRAIN + VAL)], ["train", "val"], "test")
    split = Path(f"{workdir}-split.csv")
    pd.DataFrame({"id": ids[np.random.default_rng(0).permutation(len(ids))], "split": parts}).to_csv(split, index=False)
    fusion.extract_features(images, workdir)
    fusion.measure_morphometry(images, workdir)
    print("| Inputs | Answer | RMSE | Chance | 90% intervals cover | Mean width |\n|---|---|---|---|---|---|")
    for listed in (None, *compared):
        start = time.perf_counter()
        metrics = fusion.train(workdir, votes=votes, split=split, modalities=listed and listed.split(","))
        seconds, summary = time.perf_counter() - start, fusion.estimate_uncertainty(workdir).summary
        for name, scores in {**summary.quantities, "all": summary}.items():
            cells = " | ".join(f"{scores[key]:.3f}" for key in ("rmse", "rmse_chance", "coverage", "width"))
            print(f"| {' + '.join(metrics.modalities)} | {name} | {cells} |", flush=True)
        print(f"Training took {seconds:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])

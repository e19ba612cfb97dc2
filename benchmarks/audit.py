"""How often the audit's statistical tests go wrong, and how often the ECE's interval holds the truth.

Usage: python benchmarks/audit.py SOURCE SOURCE...
"""

import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd

from fusion.audit.shortcuts import shortcut_findings, try_shortcuts
from fusion.data.copies.matching import load_roster
from fusion.data.copies.rendering import rendered_alike
from fusion.data.sources.source import open_source
from fusion.data.splits.sample import Sample
from fusion.uncertainty.quality import calibration_error, calibration_interval

TRIALS = 100
rng = np.random.default_rng(1)


def shortcuts(sample: Sample, rows: pd.DataFrame) -> list[str]:
    tests = try_shortcuts(replace(sample, roster=rows, groups=sample.groups[rows.index]), pd.DataFrame())
    return [finding.kind for finding in shortcut_findings(tests)]


def false_alarms(sample: Sample) -> None:
    print(f"{sample.source}: with its own labels {shortcuts(sample, sample.roster)}")
    for count, classes in ((60, 4), (200, 2), (len(sample.roster), 10)):
        draws = (sample.roster.sample(count, random_state=rng) for _ in range(TRIALS))
        found = [shortcuts(sample, rows.assign(label=np.arange(count) % classes)) for rows in draws]
        kinds = dict(Counter(kind for each in found for kind in each))
        print(f"  {count} in {classes} random classes: {sum(map(bool, found))} of {TRIALS} have a finding {kinds}")


def surveys(samples: list[Sample]) -> None:
    for (first, second), count in product(combinations_with_replacement(samples, 2), (10, 50, 200)):
        alike = 0
        for _ in range(TRIALS // 5):
            a = first.roster["fingerprint"].sample(200, random_state=rng)
            b = second.roster["fingerprint"].drop(a.index, errors="ignore").sample(count, random_state=rng)
            alike += rendered_alike(a.tolist(), b.tolist())
        print(f"200 of {first.source} and {count} of {second.source}: alike in {alike} of {TRIALS // 5}")


def ece_coverage() -> None:
    truths = {
        "calibrated": lambda confidence: confidence,
        "a little overconfident": lambda confidence: confidence - 0.03,
        "overconfident": lambda confidence: confidence**2.5,
        "underconfident": lambda confidence: confidence**0.3,
    }
    for (name, truth), shape in product(truths.items(), ((2, 2), (5, 1), (40, 1))):
        many = 0.2 + 0.8 * rng.beta(*shape, 10**6)
        true, cells = calibration_error(many, truth(many)), []
        for count in (15, 150, 1000):
            draws = rng.choice(many, (5 * TRIALS, count))
            low, high = np.transpose([calibration_interval(each, rng.random(count) < truth(each)) for each in draws])
            cells.append(f"{count}: {((low <= true) & (true <= high)).mean():.3f}, width {(high - low).mean():.3f}")
        print(f"{name}, beta{shape}, ECE {true:.3f}. Coverage at {'; '.join(cells)}")


if __name__ == "__main__":
    sources = map(open_source, sys.argv[1:])
    samples = [replace(Sample.ungrouped(source), roster=load_roster(source, None)) for source in sources]
    for sample in samples:
        false_alarms(sample)
    surveys(samples)
    ece_coverage()

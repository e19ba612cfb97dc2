"""How near do class fractions come to the truth, and how often do their intervals hold it?

    python benchmarks/class_fractions.py WORKDIR TRAINED [VOTES.csv]

WORKDIR holds features. Each of several models is fitted to TRAINED random galaxies. Surveys are drawn with replacement
from the others, with uniformly random class frequencies but for one class that has 2%. With VOTES.csv, in the
style of the Kaggle challenge, the labels are five classes by majority vote.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from fusion.data.storage.workdir import Workdir
from fusion.model.classes import Classes
from fusion.model.classifier import fit_classifier
from fusion.model.job import Job
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits
from fusion.uncertainty.census import Census
from fusion.uncertainty.fractions import Confusion, Shares

MODELS, SURVEYS, GALAXIES, RARE = 4, 30, 1000, 0.02
STEPS, BURN_IN, BINS = 200, 40, 3


def point(shares):
    return Shares(shares, *[np.full(len(shares), np.nan)] * 2)


def counting(confusion, probabilities):
    return point(np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)].mean(axis=0))


def inverted(confusion, probabilities):
    one_hot = np.eye(probabilities.shape[1])
    counts = one_hot[confusion.probabilities.argmax(axis=1)].T @ one_hot[confusion.codes]
    shares = nnls(counts / counts.sum(axis=0), counting(confusion, probabilities).fraction)[0]
    return point(shares / shares.sum())


def likeliest(confusion, probabilities):
    shares = confusion.frequencies
    for _ in range(STEPS):
        shares = confusion.reweighted(probabilities, shares).mean(axis=0)
    return point(shares)


def bayesian(confusion, probabilities):
    """Gibbs sampling with a flat prior, which takes the probabilities to be exact."""
    rng, shares, drawn = np.random.default_rng(0), confusion.frequencies, []
    for _ in range(STEPS):
        below = confusion.reweighted(probabilities, shares).cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))
        shares = rng.dirichlet(1 + np.bincount(below.sum(axis=1), minlength=len(shares)))
        drawn.append(shares)
    return Shares(np.mean(drawn[BURN_IN:], axis=0), *np.quantile(drawn[BURN_IN:], [0.025, 0.975], axis=0))


METHODS = {
    "Counting": counting,
    "Inverted confusion matrix": inverted,
    "Maximum likelihood (EM)": likeliest,
    "Bayesian, trusting the probabilities": bayesian,
    "`fusion fractions`": Confusion.correct,
}


def majority_classes(file, ids):
    votes = pd.read_csv(file, dtype={"GalaxyID": str}, index_col="GalaxyID").loc[ids]
    shape, disc = (votes.filter(like=question).idxmax(axis=1) for question in ("Class7.", "Class2."))
    return shape.where(votes["Class1.1"] > votes["Class1.2"], disc)


def holds(shares, truth):
    return np.where(np.isnan(shares.low), np.nan, (shares.low <= truth) & (truth <= shares.high))


def surveys(confusion, probabilities, codes, rng):
    """Yield a row of scores for each survey and method."""
    classes = probabilities.shape[1]
    for survey in range(SURVEYS):
        rare = survey % classes
        frequencies = np.insert((1 - RARE) * rng.dirichlet(np.ones(classes - 1)), rare, RARE)
        counts = rng.multinomial(GALAXIES, frequencies)
        rows = np.concatenate([rng.choice(np.flatnonzero(codes == code), n) for code, n in enumerate(counts)])
        for name, method in METHODS.items():
            found, truth = method(confusion, probabilities[rows]), counts / GALAXIES
            yield {
                "Method": name,
                "Worst class's error": np.abs(found.fraction - truth).max(),
                "A true 2%": found.fraction[rare],
                "Its error": abs(found.fraction - truth)[rare],
                "Holds the survey's": holds(found, truth).mean(),
                "Holds the population's": holds(found, frequencies).mean(),
                "Holds the 2%": holds(found, frequencies)[rare],
                "Width": (found.high - found.low).mean(),
            }


def in_bins(confusion, probabilities, codes, values):
    """Yield the same for the held-out galaxies as they are, in bins of a real column."""
    nobody = np.zeros(len(codes), bool)
    census = Census(confusion, probabilities, nobody, nobody, np.full(len(codes), -1))
    bins = [np.flatnonzero(pd.qcut(values, BINS, labels=False) == place) for place in range(BINS)]
    whole, weight = census.shares(np.arange(len(codes))), census.pooling(bins)
    for rows in bins:
        found = census.shares(rows) if weight is None else census.pooled(rows, whole, weight)
        truth = np.eye(probabilities.shape[1])[codes[rows]].mean(axis=0)
        yield {
            "Worst class's error": np.abs(found.fraction - truth).max(),
            "That of counting": np.abs(census.counted(rows) - truth).max(),
            "Holds the bin's": holds(found, truth).mean(),
        }


def main(workdir, trained, votes=None):
    job = Job.for_training(Workdir(Path(workdir)), None)
    ids, roster = job.features.ids, job.sample.roster
    codes, names = pd.factorize(majority_classes(votes, ids) if votes else roster.loc[ids, "label"], sort=True)
    rows = Rows(job.stored(ids), Classes(tuple(names)), codes, pd.factorize(job.sample.groups[ids])[0])
    known = roster[["redshift"]].join([table.filter(["rpetro_circ", "concentration"]) for table in job.tables.values()])
    known, scores, binned = known.loc[ids].dropna(axis=1, how="all"), [], defaultdict(list)
    for seed in range(100, 100 + MODELS):
        rng = np.random.default_rng(seed)
        out = ~np.isin(rows.groups, rows.groups[rng.permutation(len(ids))[: int(trained)]])
        model = fit_classifier(rows[~out], seed).classifier
        probabilities = model.calibration.probabilities(sample_logits(model.net, rows[out].stored)).mean(axis=0)
        held_out = Confusion.of(model.calibration), probabilities.astype(float), codes[out]
        scores += surveys(*held_out, rng)
        for name, values in known[out].items():
            binned[name] += in_bins(*held_out, values.to_numpy(float))
        print(f"Model {seed}: accuracy {(probabilities.argmax(axis=1) == codes[out]).mean():.3f}", flush=True)
    print(pd.DataFrame(scores).groupby("Method", sort=False).mean().round(3).to_string())
    if binned:
        print(pd.DataFrame({name: pd.DataFrame(each).mean() for name, each in binned.items()}).T.round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

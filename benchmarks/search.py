"""How well `similar` and `outliers` rank real galaxies, and what the labelling loop saves.

    python benchmarks/search.py similar WORKDIR...       each class of a labelled source is sought in turn
    python benchmarks/search.py odd WORKDIR VOTES        the odd features of gz2-fractions-5000, and its outliers
    python benchmarks/search.py finding WORKDIR          each class is made 2% rare, and sought from three examples
    python benchmarks/search.py learning WORKDIR         200 labels from the loop against 300 random ones

Each WORKDIR holds features. The true labels stand in for the person.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fusion.data.sources.binding import bound_source
from fusion.data.storage.workdir import Workdir
from fusion.features.store import Features
from fusion.search.learner import Learner
from fusion.search.loop import advise
from fusion.search.ranking import likeness, oddness
from fusion.search.space import Space

# The share of all volunteers from which a galaxy counts as having a feature.
ODD = {"ring": (1, 0.4), "lens or arc": (2, 0.15), "disturbed": (3, 0.3), "irregular": (4, 0.35), "merger": (6, 0.4)}
ODD["dust lane"] = 7, 0.15
BETWEEN_REFITS, FIRST = 8, 30


def load(workdir):
    features = Features.read(Path(workdir) / "features.zarr")
    return features, bound_source(Workdir(Path(workdir))).table.loc[features.ids, "label"]


def auc(scores, members):
    count = members.sum()
    return (rankdata(scores)[members].sum() - count * (count + 1) / 2) / count / (len(members) - count)


def show(rows, by):
    print(pd.DataFrame(rows).groupby(by, sort=False).mean(numeric_only=True).round(3).to_string(), "\n", flush=True)


def rankings(features, kinds, draws):
    """Compare `similar` with the cosine of standardised embeddings to the examples' mean."""
    space, rng, rows = Space.of(features.ids, features.embeddings), np.random.default_rng(1), []
    plain = (features.embeddings - space.mean) * space.scale
    plain /= np.linalg.norm(plain, axis=1, keepdims=True)
    for count in (1, 3, 10):
        for name, members in kinds.items():
            for _ in range(draws):
                like, unlike = (rng.choice(np.flatnonzero(each), count, replace=False) for each in (members, ~members))
                rest, row = ~np.isin(np.arange(len(members)), [like, unlike]), {"examples": count, "kind": name}
                for way, scores in {
                    "similar": likeness(space, space.vectors[like], space.vectors[:0]),
                    "cosine": plain @ plain[like].mean(axis=0),
                    "with unlike": likeness(space, space.vectors[like], space.vectors[unlike]),
                }.items():
                    row[f"{way} AUC"] = auc(scores[rest], members[rest])
                    row[f"{way} first {FIRST}"] = members[rest][np.argsort(-scores[rest])[:FIRST]].mean()
                rows.append(row)
    show(rows, "examples")
    show([row for row in rows if row["examples"] == 10], "kind")
    return space


def best_left_out_auc(space, members):
    """The AUC of ridge regression on all the other galaxies' labels, at the best of some penalties."""
    gram, targets = space.vectors @ space.vectors.T, members - members.mean()
    inverses = [np.linalg.inv(gram + penalty * np.eye(len(gram))) for penalty in (1, 10, 100)]
    return max(auc(targets - each @ targets / np.diag(each), members) for each in inverses)


def similar(*workdirs):
    for features, labels in map(load, workdirs):
        kinds = {name: (labels == name).to_numpy() for name in (["ring"] if "ring" in set(labels) else labels.unique())}
        space = rankings(features, kinds, 200 // len(kinds))
        if "ring" in kinds:
            print(f"With every other galaxy's label: AUC {best_left_out_auc(space, kinds['ring']):.3f}\n")


def odd(workdir, votes):
    features = Features.read(Path(workdir) / "features.zarr")
    votes = pd.read_csv(votes, dtype={"GalaxyID": str}).set_index("GalaxyID").loc[features.ids]
    kinds = {name: (votes[f"Class8.{answer}"] > least).to_numpy() for name, (answer, least) in ODD.items()}
    scores, members = oddness(rankings(features, kinds, 15)), (votes["Class6.1"] > 0.6).to_numpy()
    shares = members[np.argsort(-scores)].cumsum()[[49, 199]] / [50, 200]
    print(f"Outliers: AUC {auc(scores, members):.3f}; odd are {members.mean():.3f}, of the first 50 and 200 {shares}")


def part(features, labels, rows, draw):
    """Some of the galaxies, under ids that give another random order in each draw."""
    ids = features.ids[rows] + f" {draw}"
    return Space.of(ids, features.embeddings[rows]), labels.iloc[rows].set_axis(ids)


def labelling(space, truth, given, seek=None):
    """Yield the looks so far, the labels and the progress, after each refit."""
    looks = []
    while len((advice := advise(space, given, seek=seek, count=BETWEEN_REFITS)).queue):
        yield looks, given, advice.progress
        new = advice.queue[["chosen"]].assign(label=truth[advice.queue.index])
        looks += list(new.index)
        given = pd.concat([given.drop(new.index, errors="ignore"), new])
    yield looks, given, advice.progress


def finding(workdir, draws=5):
    (features, labels), rng, rows = load(workdir), np.random.default_rng(1), []
    for name in labels.unique():
        for draw in range(int(draws)):
            others = np.flatnonzero(labels != name)
            count = round(len(others) / 49)
            members = rng.choice(np.flatnonzero(labels == name), count + 3, replace=False)
            space, truth = part(features, labels.where(labels == name, "other"), np.append(members, others), draw)
            wanted, given = int(np.ceil(0.8 * count)), truth[:3].to_frame("label").assign(chosen="hand")
            steps = labelling(space, truth, given, name)
            looks, _, progress = next(step for step in steps if step[2].classes[name].labelled >= wanted + 3)
            new = (truth[looks] == name) & ~pd.Index(looks).duplicated() & ~pd.Index(looks).isin(given.index)
            needed = new.cumsum().searchsorted(wanted) + 1
            at_random, total = wanted * (count + len(others) + 1) / (count + 1), progress.classes[name].total
            held = total.low <= count + 3 <= total.high
            rows.append({"kind": name, "looks": needed, "share of random": needed / at_random, "interval holds": held})
    show(rows + [row | {"kind": "mean"} for row in rows], "kind")


def learning(workdir, draws=30):
    (features, labels), rng, rows = load(workdir), np.random.default_rng(1), []
    classes = pd.Index(labels.unique())
    for draw in range(int(draws)):
        test, pool = np.split(rng.permutation(len(labels)), [250])
        space, truth = part(features, labels, pool, draw)
        steps = labelling(space, truth, pd.DataFrame(columns=["label", "chosen"]))
        _, given, progress = next(step for step in steps if len(step[0]) >= 200)
        ways = {f"{count} random": truth[:count].to_frame("label").assign(chosen="random") for count in (200, 300)}
        row, tested = {"draws": "mean"}, space.place(features.embeddings[test])
        for way, each in (ways | {"200 of the loop": given}).items():
            codes, random = classes.get_indexer(each["label"]), (each["chosen"] == "random").to_numpy()
            logits = Learner(space, space.rows(each.index), codes, len(classes), random).logits(tested)
            row[way] = np.mean(classes[logits.argmax(axis=0)] == labels.iloc[test])
        accuracy, estimate = row["200 of the loop"], progress.accuracy
        row |= {"gain": accuracy - row["300 random"], "estimate": estimate.value}
        rows.append(row | {"interval holds": estimate.low <= accuracy <= estimate.high})
    show(rows, "draws")
    print(f"Standard error of the gain: {pd.DataFrame(rows)['gain'].sem():.3f}")


if __name__ == "__main__":
    {each.__name__: each for each in (similar, odd, finding, learning)}[sys.argv[1]](*sys.argv[2:])

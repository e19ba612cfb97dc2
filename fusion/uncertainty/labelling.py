"""Where a person's time is best spent: labels that are probably wrong, and galaxies to label next."""

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray
from fusion.model.classifier import Classifier
from fusion.model.job import Job
from fusion.model.looks import looks
from fusion.model.rows import Rows, blocks
from fusion.model.saved import SavedModel
from fusion.model.target import Coverage
from fusion.model.targets import target_of

# A label is suspect if the model gives it less than this, and at most one of so many look-alikes has it.
IMPLAUSIBLE, LOOK_ALIKES = 0.05, 10
# Look-alikes are sought among at most so many galaxies, so that the search does not grow with the square of the sample.
MOST_SEARCHED, SUSPECTS_AT_ONCE = 20_000, 256


def likely_label_errors(probabilities: FloatArray, rows: Rows) -> BoolArray:
    """Mark held-out galaxies whose label both the model and the galaxies nearest in its inputs contradict."""
    suspect = probabilities[np.arange(len(rows)), rows.truth] < IMPLAUSIBLE
    pool = rows.at_most(MOST_SEARCHED)
    values = pd.DataFrame(_side_by_side(pool))
    mean, spread = values.mean().to_numpy(), values.std().replace(0, np.inf).to_numpy()

    def scaled(some: Rows) -> FloatArray:
        return np.nan_to_num((_side_by_side(some) - mean) / spread).astype(np.float32)

    others, suspects = scaled(pool), np.flatnonzero(suspect)
    lengths, count = np.square(others).sum(axis=1), min(LOOK_ALIKES, len(pool))
    for block in blocks(len(suspects), SUSPECTS_AT_ONCE):
        some = rows[suspects[block]]
        distances = np.where(some.groups[:, None] == pool.groups, np.inf, lengths - 2 * (scaled(some) @ others.T))
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        suspect[suspects[block]] = (pool.truth[nearest] == some.truth[:, None]).sum(axis=1) <= 1
    return suspect


def _side_by_side(rows: Rows) -> FloatArray:
    return np.hstack(list(rows.inputs.values()))


def label_next(job: Job, model: SavedModel, held_out: pd.DataFrame, passes: int, seed: int) -> pd.DataFrame:
    """Rank galaxies by mutual information, which is what their label would teach the model.

    They are the source's unlabelled galaxies or, if it has none, the held-out ones, for a second opinion. Inputs
    unlike the training set come last, as many are junk, and a galaxy with several rows is listed once.
    """
    roster, candidates = job.sample.roster, held_out
    ids = roster.index[~job.sample.groups.isin(job.sample.groups[roster["label"] != ""])]
    ids = ids.intersection(job.features.ids) if job.features else ids
    if len(ids):
        found = Classifier.of(model).assess(job.stored(ids), looks(roster.loc[ids]), Coverage(), passes, seed)[0]
        candidates = found.assign(id=ids, label="")
    ranked = candidates.sort_values(["unlike_training", "mutual_information"], ascending=[True, False])
    shown = ["id", *target_of(model.record).headline, "mutual_information", "unlike_training"]
    ranked = ranked.loc[~ranked["id"].map(job.sample.groups).duplicated(), shown]
    ranked.insert(0, "rank", np.arange(1, len(ranked) + 1))
    return ranked.assign(leakage=model.record["leakage"]).reset_index(drop=True)

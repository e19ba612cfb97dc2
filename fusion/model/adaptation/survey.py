"""A new survey's inputs and labels as an old model can use them, and how far it lies from that model's galaxies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError
from fusion.data.sources.source import Source
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.columns import find_column
from fusion.features.extract import import_features, read_embeddings, store_embeddings
from fusion.model.classes import Classes
from fusion.model.classifier import Classifier
from fusion.model.embeddings import embedder_of, require_features, require_width
from fusion.model.job import Job
from fusion.model.looks import looks
from fusion.model.modalities.registry import IMAGE, Options, RunStep, modalities
from fusion.model.number import Number
from fusion.model.rows import BLOCK, drawn
from fusion.model.sampling import sample_logits
from fusion.model.saved import SavedModel
from fusion.model.target import Target
from fusion.model.truths import Wanted
from fusion.model.votes import Votes

# Fewer galaxies than this cannot be cross-validated twice over, which calibrating and then scoring takes.
FEWEST_LABELS = 10
KINDS = {Classes: "classes", Votes: "vote fractions", Number: "a number"}


@dataclass(frozen=True)
class Shift:
    """How a survey differs from the galaxies that a model was trained on.

    Attributes
    ----------
    finding
        How it differs as a whole, in words, or "" if no difference was found.
    flagged, reasons
        The share of its galaxies that are unlike the training set, and by test the share that fail that one.
    distance, chance
        The squared distance of its mean embedding from the nearest mix of the training classes, and what sampling alone
        would give, both in units of a typical galaxy's. They are None for a model of release 0.3 or earlier.
    """

    finding: str
    flagged: float
    reasons: dict[str, float]
    distance: float | None
    chance: float | None


def _some(job: Job) -> pd.Index:
    """Return a draw of the job's distinct galaxies."""
    assert job.features
    ids = job.features.ids[~job.sample.groups[job.features.ids].duplicated()]
    return ids[drawn(len(ids), BLOCK)]


def unlabelled(old: Classifier, job: Job, changed: bool) -> tuple[Classifier, dict[str, float]]:
    """Return a model that promises nothing, and is no surer than it should be if the survey or the inputs ``changed``.

    The second value has its mean confidence "before" and "after", if that was lowered.
    """
    if not changed:
        return replace(old, adapted_on=0), {}
    calibration, lowered = old.target.softened(old.calibration, sample_logits(old.net, job.stored(_some(job))))
    return replace(old, calibration=calibration, adapted_on=0), lowered


def shift_of(old: Classifier, job: Job) -> Shift:
    """Compare the job's galaxies with an old model's."""
    ids = _some(job)
    embeddings = job.stored(ids)[IMAGE]
    novelty, reasons = old.novelty(embeddings, looks(job.sample.roster.loc[ids]))
    flagged, measurable = int((novelty > 1).sum()), len(ids) > 1 and old.novelty.knows_classes
    distance, chance = map(float, old.novelty.shift(embeddings)) if measurable else (None, None)
    shares = {reason: reasons.count(reason) / len(ids) for reason in sorted(set(reasons) - {""})}
    return Shift(old.novelty.of_batch(embeddings, flagged), flagged / len(ids), shares, distance, chance)


def wanted_for(saved: SavedModel, source: Source, **options: Any) -> tuple[Classifier, Wanted]:
    """Return the model's net that the options of `adapt` ask for, and what of the source it is to learn from."""
    wanted, nets = Wanted().changed(**options), [Classifier.of(saved), *Classifier.further(saved)]
    kind = Votes if wanted.votes is not None else Number if wanted.target else type(nets[0].target)
    if (old := next((each for each in nets if isinstance(each.target, kind)), None)) is None:
        raise FusionError(
            f"{saved.folder} predicts {KINDS[type(nets[0].target)]}, so it cannot be adapted to {KINDS[kind]}. "
            f"Give {'--votes' if kind is Votes else '--target'} to `fusion run` instead."
        )
    if len(nets) > 1:
        note(f"The adapted model will predict {KINDS[kind]} alone.")
    if isinstance(old.target, Number) and not wanted.target:
        wanted = Wanted(target=find_column(source.catalogue, [old.target.column]))
    return old, wanted


def embed_as(
    saved: SavedModel, folder: Workdir, source: Source, features: str | Path | None, backbone: str | Path | None
) -> None:
    """Store a source's embeddings in its work folder, made as a model's were."""
    require_features(saved, features)
    if features is None:
        asked = saved.record["inputs"][IMAGE].get("precision_asked", "auto")
        store_embeddings(embedder_of(saved, backbone, folder.cache), folder, source, asked)
    else:
        require_width(saved, read_embeddings(Path(features), source)[0], features)
        import_features(source, folder.path, features=features)


def inputs_for(
    saved: SavedModel, folder: Workdir, source: Source, step: RunStep, options: Options
) -> tuple[Job, dict[str, str]]:
    """Make the tables that a model reads. Return the job, and by name why the others cannot be used."""
    trained, dropped, columns = saved.record["inputs"], {}, {}
    for name in trained.keys() - {IMAGE}:
        if reason := modalities()[name].renew(step, folder, source, options, trained[name]):
            dropped[name] = reason
        else:
            columns[name] = saved.columns[name]
    # Every label calibrates here, so those that were picked in `explore` must stay out.
    job = Job.load(folder, [IMAGE, *columns], columns, labels={})
    for name, wanted in columns.items():
        if name not in job.tables or job.tables[name][list(wanted)].isna().all(axis=None):
            dropped[name] = "the source has none"
    tables = {name: table for name, table in job.tables.items() if name not in dropped}
    about = {name: about for name, about in job.about.items() if name not in dropped}
    return replace(job, tables=tables, about=about, inherited=saved.provenance()), dict(sorted(dropped.items()))


def labelled(job: Job, target: Target[Any]) -> pd.Index:
    """Return the galaxies to learn from: those with a truth that the old model has not seen, if they are enough."""
    ids = job.usable if job.truths or isinstance(target, Classes) else job.usable[:0]
    # The old model is too sure of these, and they would say that it needs no correction.
    if seen := np.count_nonzero(ids.isin(job.seen.index)):
        note(f"{seen:,} of the {len(ids):,} labelled galaxies shaped the old model, so they are left out.")
    ids = ids.difference(job.seen.index)
    if 0 < (count := job.sample.groups[ids].nunique()) < FEWEST_LABELS:
        note(f"{count} labels are too few to adapt and calibrate on, and are not used. It takes {FEWEST_LABELS}.")
        return ids[:0]
    return ids

"""Train the fusion net on a work folder, and score it on galaxies that shaped nothing."""

import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.audit.protocol import Protocol, plan
from fusion.audit.shortcuts import found_shortcuts, try_shortcuts
from fusion.data.arrays import BoolArray
from fusion.data.copies.provenance import ROLES
from fusion.data.splits.assignment import SMALLEST_CLASS
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path, together
from fusion.data.storage.currency import Step
from fusion.data.storage.receipts import State, state
from fusion.data.storage.stores import digest, read_json, write_json
from fusion.data.storage.workdir import open_workdir
from fusion.model.classifier import Fit, fit_classifier
from fusion.model.inputs import without_ids
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE
from fusion.model.parallel import run_each
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits
from fusion.model.saved import SavedModel
from fusion.steps import remembered
from fusion.steps.results import Metrics

TRAINED = (layout.MODEL, layout.METRICS)
# The looks of so many galaxies fix the limits of what is usual.
MOST_LOOKS = 3000
SEARCH_FOLDS = 5
LIBRARIES = ("galaxy-fusion", "torch", "timm", "numpy", "scipy", "scikit-learn", "numba", "astropy", "pillow")


def train(
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    protocol: str | None = None,
    split: str | Path | None = None,
    cv: int | None = None,
    modalities: Iterable[str] | None = None,
    inputs: Iterable[str] | None = None,
    votes: str | Path | pd.DataFrame | None = None,
    schema: str | Path | None = None,
    classifiers: int | None = None,
    target: str | None = None,
    seed: int = 42,
    allow_leakage: bool = False,
) -> Metrics:
    """Train and calibrate the fusion net, and write ``model/`` and ``metrics.json``.

    An earlier model is kept under ``earlier/``. If nothing has changed, nothing is trained.

    Parameters
    ----------
    workdir
        The work folder.
    protocol
        "stratified" or "permutation". None keeps the work folder's split, or makes a stratified one.
    split
        A file that puts each galaxy in the training, validation or test set.
    cv
        Score every galaxy out of this many folds, and train the saved model on all of them. With labels from
        `explore` and no split yet, None is 5, and only galaxies that were drawn at random are scored.
    modalities
        What the net reads. None is the image and every table that is there, but no colours beside greyscale features.
    inputs
        Columns of numbers in the source's catalogue, which the net reads too. They may have gaps.
    votes
        A table of volunteers' votes, to predict each answer's fraction in the place of the labels.
    schema, classifiers
        The votes' decision tree, "gz2", "gzd5" or a file, if not the built-in one that their columns fit; and how many
        people classified a galaxy, for fractions that lack a total.
    target
        A column of numbers in the source's catalogue, to predict in the place of the labels. With neither this nor
        ``votes``, the work folder's model is trained for what it was before. "" goes back to the labels.
    seed
        The same seed gives the same model on the same machine.
    allow_leakage
        Give a score even if held-out galaxies shaped the backbone, and mark every output as leaking.

    Returns
    -------
    The scores on held-out galaxies.

    Raises
    ------
    LeakageError
        If a held-out galaxy shaped the backbone, or the split separates two rows of one galaxy.
    """
    with open_workdir(workdir, create=False) as folder:
        wanted = remembered.wanted(folder, votes=votes, schema=schema, classifiers=classifiers, target=target)
        job = Job.for_training(folder, modalities, inputs).learning(wanted)
        job = job.with_appearance() if modalities is None else job
        if modalities is None and (job.about[IMAGE]["recipe"] or {}).get("greyscale"):
            job = job.colour_blind()
        # A test set would hold a handful of the galaxies that were drawn at random.
        unsplit = cv is None and not (split or protocol or (folder / layout.SPLIT).exists())
        cv = SEARCH_FOLDS if unsplit and job.sample.source.given and job.seen.empty else cv or None
        held_out = plan(job, split, protocol, cv, seed, allow_leakage, "train")
        asked = [wanted.record()] if job.truths else []
        key = digest(job.digests, held_out.galaxies.reset_index().to_numpy().tolist(), seed, *asked)
        step = Step(folder.path, "model", key, TRAINED)
        model, metrics = (folder / name for name in TRAINED)
        with together():
            if not step.is_current():
                folder.require_writable(*TRAINED)
                with atomic_path(model) as written:
                    scores = _train(job, held_out, cv, seed, written, key, modalities is not None)
                make_way(job)
                write_json(scores, metrics)
                step.finish()
            if held_out.split is not None:
                held_out.split.store(folder, job.sample)
        return Metrics.read(metrics)


def make_way(job: Job) -> None:
    """Set aside the work folder's model and all that was concluded from it, and an ablation of other inputs."""
    folder, ablation = job.folder, job.folder / layout.ABLATION
    outputs = (folder.free_name(name) if name == layout.LABEL_NEXT else name for name in layout.MODEL_OUTPUTS)
    folder.set_aside("model" if (folder / layout.MODEL).exists() else "audit", *outputs)
    if state(ablation) is State.INTACT and not job.made(read_json(ablation)["inputs"]):
        folder.set_aside("ablation", *layout.ABLATION_OUTPUTS)


def about_inputs(job: Job) -> dict[str, Any]:
    """Return the entries of ``model.json`` that say what a model reads, and with which libraries it was made."""
    return {
        "columns": {name: job.columns[name] for name in job.tables},
        "inputs": {name: without_ids(about) for name, about in job.about.items()},
        **({"given_labels": given} if (given := job.sample.source.given) else {}),
        "input_digests": job.digests,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
    }


def _fit_without(rows: Rows, out: BoolArray, val: BoolArray | None, seen: BoolArray, seed: int) -> Fit:
    return fit_classifier(rows[~out], seed, None if val is None else val[~out], seen[~out])


def _sampling(job: Job, ids: pd.Index) -> dict[str, Any]:
    """Count the galaxies that only train, and name the classes with too few others to be scored or calibrated."""
    if not job.sample.source.given:
        return {}
    labels, picked = job.sample.roster.loc[ids, "label"], job.sample.picked(ids)
    counts = labels[~picked].value_counts().reindex(labels.unique(), fill_value=0)
    return {"picked": int(picked.sum()), "scarce": counts[counts < SMALLEST_CLASS].to_dict()}


def _train(
    job: Job, held_out: Protocol, cv: int | None, seed: int, folder: Path, key: str, chosen: bool
) -> dict[str, Any]:
    ids, target, folds = held_out.galaxies.index, held_out.target, held_out.galaxies["fold"].to_numpy()
    rows, seen = job.rows(ids, target, MOST_LOOKS), ids.isin(job.seen.index)
    val = None if cv else (held_out.galaxies["part"] == "val").to_numpy()
    outs = [folds == fold for fold in range(folds.max() + 1)]
    final_out = np.zeros(len(ids), bool) if cv else outs[0]
    calls = [(rows, out, val, seen, seed) for out in ([final_out, *outs] if cv else outs)]
    fits = run_each("Training", _fit_without, calls, len(rows))
    final = fits[0]

    source, provenance, used = job.sample.source, job.provenance, ids[~final_out]
    for role in ROLES:
        # A galaxy is recorded once, in its most influential role.
        members = getattr(final, role) & (role == "trained" or ~final.trained)
        provenance = provenance.adding(job.sample.roster.loc[used[members]], role, source.path)
    marks = {
        "key": key,
        "leakage": held_out.leakage,
        "doubt": held_out.doubt,
        "shortcuts": found_shortcuts(try_shortcuts(job.sample, job.known, job.given)),
        "simulated": source.simulated,
        **target.record(),
        **_sampling(job, ids),
        **job.learned,
        "modalities": list(rows.stored),
        "folds": cv,
        "seed": seed,
        "calibration": {
            "method": "cross-fitted" if final.cross_fitted else "reserved share of val",
            "galaxies": int(final.calibrated.sum()),
            **target.about(final.classifier.calibration),
        },
    }
    record = {
        **marks,
        "widths": final.net.widths,
        "modalities_asked": list(rows.stored) if chosen else None,
        "split": held_out.split.about if held_out.split else {"protocol": "cross-validation"},
        "epochs": final.epochs,
        **about_inputs(job),
    }
    uses = {role: pd.Series(getattr(final, role), used).reindex(ids, fill_value=False) for role in ROLES}
    SavedModel(folder, record).write(provenance, held_out.galaxies.assign(**uses), [fit.classifier for fit in fits])
    if job.truths:
        job.truths.keep(folder)

    scored = folds >= 0
    answers = [
        (out[scored], fit.classifier.calibration, sample_logits(fit.net, rows[out].stored))
        for fit, out in zip(fits[-len(outs) :], outs, strict=True)
    ]
    exposure = job.seen["role"].reindex(ids[scored], fill_value="unseen").to_numpy()
    left_out = sorted(job.sample.roster.index[job.sample.roster["label"] != ""].difference(ids))
    return target.metrics(answers, rows.truth[scored], exposure) | {"left_out": left_out} | marks

"""Move a saved model to the survey of a work folder."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fusion
from fusion.audit.findings import Audit, verdict
from fusion.audit.shortcuts import found_shortcuts, try_shortcuts
from fusion.data.compute.cluster import Scheduler
from fusion.data.errors import FusionError
from fusion.data.photometry import check_photometry
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path, together
from fusion.data.storage.currency import Step
from fusion.data.storage.stores import digest, write_json
from fusion.model.adaptation.fitting import fit_adapted, folds_of
from fusion.model.adaptation.outputs import Outputs, match_outputs
from fusion.model.adaptation.rewiring import reading_only
from fusion.model.adaptation.survey import Shift, embed_as, inputs_for, labelled, shift_of, unlabelled, wanted_for
from fusion.model.classifier import Classifier
from fusion.model.job import Job
from fusion.model.modalities.registry import IMAGE, Options
from fusion.model.parallel import threads_for
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits
from fusion.model.saved import SavedModel
from fusion.steps.pipeline import AUDITED, CONCLUDED, Steps
from fusion.steps.results import Metrics
from fusion.steps.training import MOST_LOOKS, TRAINED, about_inputs, make_way
from fusion.steps.uncertainty import Uncertainty


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` returns.

    Attributes
    ----------
    model
        The folder of the adapted model.
    shift
        How the source differs from the galaxies that the old model was trained on.
    dropped
        By modality, why the adapted model does not read one that the old model did.
    labels
        How many labelled galaxies were learned from. With none, ``metrics`` and what follows it are None.
    softened
        With no labels, the source's mean confidence "before" and "after", if that was lowered.
    metrics
        The scores out of fold. Its entry ``before`` has the old model's on the same galaxies, if it has their classes.
    audit, uncertainty, report
        The audit's verdict, how well the probabilities and sets hold, and the page to open.
    """

    model: Path
    shift: Shift
    dropped: dict[str, str]
    labels: int
    softened: dict[str, float]
    metrics: Metrics | None = None
    audit: Audit | None = None
    uncertainty: Uncertainty | None = None
    report: Path | None = None


def adapt(
    source: AnySource,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    model: str | Path,
    photometry: str | Path | None = None,
    photometry_columns: Columns = None,
    sdss: bool = False,
    votes: str | Path | pd.DataFrame | None = None,
    schema: str | Path | None = None,
    classifiers: int | None = None,
    target: str | None = None,
    features: str | Path | None = None,
    backbone: str | Path | None = None,
    seed: int = 42,
    catalogue: Catalogue = None,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> Adaptation:
    """Move a model to a new survey with whatever labels the source has, and write ``model/``.

    The labels should be of galaxies drawn at random. The old model is the prior of a linear correction to its outputs,
    which is calibrated and scored by cross-validation. With no labels, the shift is measured, inputs that cannot be
    compared are dropped, confidences are lowered if they seem too high, and the model promises no coverage.

    Parameters
    ----------
    source, workdir
        The new survey's galaxies, as anything that `open_source` takes, and a work folder for them.
    model
        The folder of the old model, or "galaxy-zoo" for the one in the package. It is not changed.
    photometry, photometry_columns, sdss
        As for `run`, if the model reads colours.
    votes, schema, classifiers
        As for `train`, if the model predicts votes.
    target
        The source's column of true values, if the model predicts a number and the column has another name here.
    features, backbone
        As for `predict`.
    seed
        Fixes the folds.
    catalogue
        If the source is images in memory, a table with a row for each.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"label": "morph"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    The shift and, if there were labels, the scores.
    """
    check_photometry(photometry, photometry_columns, sdss)
    saved = SavedModel.open(model)
    if saved.folder.resolve() == (Path(workdir) / layout.MODEL).resolve():
        raise FusionError(f"{saved.folder} is the model of this work folder. Give the new survey another --workdir.")
    if IMAGE not in saved.record["inputs"]:
        raise FusionError(
            f"{saved.folder} reads no images, so it cannot be adapted. Use `fusion train` on your labels."
        )
    with open_job(source, workdir, columns, scheduler, catalogue=catalogue) as (folder, opened):
        folder.require_writable(layout.FEATURES, layout.RUN_RECORD, layout.REPORT, *TRAINED, *AUDITED, *CONCLUDED)
        asked = {"votes": votes, "schema": schema, "classifiers": classifiers, "target": target}
        old, wanted = wanted_for(saved, opened, **asked)
        embed_as(saved, folder, opened, features, backbone)
        job, dropped = inputs_for(saved, folder, opened, Steps(folder), Options(photometry, photometry_columns, sdss))
        job, shift = job.learning(wanted), shift_of(old, job)
        old, ids = replace(old, net=reading_only(old.net, job.about)), labelled(job, old.target)
        old, softened = (old, {}) if len(ids) else unlabelled(old, job, bool(shift.finding or dropped))
        about = {"from": str(model), "model_id": saved.identity(), "shift": vars(shift), "dropped": dropped}
        step = Step(folder.path, "adapt", key := digest(job.digests, list(ids), seed, about), TRAINED)
        with together(), threads_for(len(ids)):
            if not step.is_current():
                with atomic_path(folder / layout.MODEL) as written:
                    new = SavedModel(written, _record(saved, job, old, key, seed, about))
                    if len(ids):
                        scores = _fit(new, job, old, ids, seed)
                    else:
                        _keep(new, job, old)
                make_way(job)
                if len(ids):
                    write_json(scores, folder / layout.METRICS)
                step.finish()
        done = Adaptation(folder / layout.MODEL, shift, dropped, len(ids), softened)
        if not len(ids):
            return done
        audit, uncertainty = fusion.audit_leakage(workdir), fusion.estimate_uncertainty(workdir)
        metrics, report = Metrics.read(folder / layout.METRICS), folder / layout.REPORT
    return replace(done, metrics=metrics, audit=audit, uncertainty=uncertainty, report=report)


def _record(saved: SavedModel, job: Job, old: Classifier, key: str, seed: int, about: dict[str, Any]) -> dict[str, Any]:
    """Return what ``model.json`` holds with or without labels."""
    inherited = {"inherited": len(job.provenance.galaxies)}
    return {
        "key": key,
        "simulated": job.sample.source.simulated or saved.record["simulated"],
        "modalities": list(old.net.widths),
        "seed": seed,
        "adapted": about | inherited,
        "widths": old.net.widths,
        "modalities_asked": None,
        "epochs": 0,
        **about_inputs(job),
    }


def _keep(new: SavedModel, job: Job, old: Classifier) -> None:
    """Write the old model as one that promises nothing, as no label says how it does on this survey."""
    doubt = job.provenance.doubt_about(job.sample.roster, job.sample.source.path)
    marks: dict[str, Any] = {"leakage": verdict([], doubt), "doubt": doubt, "shortcuts": []}
    marks |= {"folds": None, "split": None}
    record = new.record | marks | old.target.record() | {"calibration": {"method": "none", "galaxies": 0}}
    nobody = pd.DataFrame({"part": [], "fold": []}, pd.Index([], str, name="id"))
    replace(new, record=record).write(job.provenance, nobody, [old])


def _fit(new: SavedModel, job: Job, old: Classifier, ids: pd.Index, seed: int) -> dict[str, Any]:
    """Write the adapted model and one without each fold, and return their scores."""
    outputs, source, roster = match_outputs(old.target, job, ids), job.sample.source, job.sample.roster
    rows = job.rows(ids, outputs.target, MOST_LOOKS)
    folds = folds_of(rows, seed)
    outs = [folds == fold for fold in range(folds.max() + 1)]
    final, *fits = (fit_adapted(old.net, each, outputs.carried, seed) for each in (rows, *(rows[~out] for out in outs)))
    doubt = job.provenance.doubt_about(roster, source.path, ids)
    marks = {
        **{name: new.record[name] for name in ("key", "simulated", "modalities", "seed", "adapted")},
        "leakage": verdict([], doubt),
        "doubt": doubt,
        "shortcuts": found_shortcuts(try_shortcuts(job.sample, job.known, job.given)),
        **rows.target.record(),
        **job.learned,
        "folds": len(outs),
        "calibration": {"method": "cross-fitted", "galaxies": final.adapted_on, **rows.target.about(final.calibration)},
    }
    galaxies = pd.DataFrame({"part": "test", "fold": folds, "trained": True, "selected": True, "calibrated": True}, ids)
    record = new.record | marks | {"split": {"protocol": "cross-validation"}}
    provenance = job.provenance.adding(roster.loc[ids], "trained", source.path)
    replace(new, record=record).write(provenance, galaxies, [final, *fits])
    if job.truths:
        job.truths.keep(new.folder)
    scores = _scores(rows, zip(outs, fits, strict=True)) | {"before": _before(old, outputs, rows)}
    return scores | {"left_out": sorted(roster.index[roster["label"] != ""].difference(ids))} | marks


def _scores(rows: Rows, folds: Iterable[tuple[np.ndarray, Classifier]]) -> dict[str, Any]:
    answers = [(out, fit.calibration, sample_logits(fit.net, rows[out].stored)) for out, fit in folds]
    return rows.target.metrics(answers, rows.truth, np.full(len(rows), "unseen"))


def _before(old: Classifier, outputs: Outputs, rows: Rows) -> dict[str, Any] | None:
    return _scores(rows, [(np.ones(len(rows), bool), old)]) if outputs.unchanged else None

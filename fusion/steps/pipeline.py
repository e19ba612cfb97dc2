"""The whole job in one call, on a user's galaxies or on simulated ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

import fusion
from fusion.audit.findings import Audit
from fusion.data.compute.cluster import Scheduler
from fusion.data.compute.progress import note
from fusion.data.photometry import check_photometry
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job, refuse_another
from fusion.data.sources.labelled import with_labels
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.currency import Step, signature
from fusion.data.storage.layout import DEFAULT_WORKDIR, DEMO_CATALOGUE
from fusion.data.storage.receipts import State, files_in, hashes, state
from fusion.data.storage.workdir import Workdir, open_workdir
from fusion.data.tables.carrying import content_digest
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.model.modalities.registry import Options, modalities
from fusion.model.truths import Wanted
from fusion.steps import remembered, tuning
from fusion.steps.results import Metrics

DEMO_GALAXIES = 400
# Near galaxies with true labels are told apart without fail, which would leave the report no doubt or error to show.
DEMO_DEPTH, DEMO_MISLABELLED = 8, 0.04
TRAINED = (layout.MODEL, layout.METRICS)
AUDITED = (layout.AUDIT, f"{layout.FIGURES}/audit")
CONCLUDED = (
    *(layout.UNCERTAINTY_TABLE, layout.UNCERTAINTY_SUMMARY, layout.UNCERTAINTY_PASSES),
    *(f"{layout.FIGURES}/{name}" for name in layout.RESULT_SECTIONS),
)


@dataclass(frozen=True)
class Run:
    """What `run` and `demo` return.

    Attributes
    ----------
    results
        What each step that ran returned, by the name of its command.
    skipped
        The steps that had nothing to do.
    metrics, audit
        The model's scores and the audit's verdict.
    report
        The page to open.
    advice
        A sentence if there are enough labels to try fine-tuning, and otherwise "".
    """

    results: dict[str, Any]
    skipped: list[str]
    metrics: Metrics
    audit: Audit
    report: Path
    advice: str = ""


class Steps:
    """Runs the steps that are not current, and keeps what they return."""

    def __init__(self, folder: Workdir) -> None:
        self.folder = folder
        self.results: dict[str, Any] = {}
        self.skipped: list[str] = []

    def __call__(
        self, name: str, inputs: object, outputs: Sequence[str], work: Callable[[], Any], forced: bool = False
    ) -> None:
        step = Step(self.folder.path, name, inputs, outputs)
        if step.is_current() and not forced:
            self.skipped.append(name)
        else:
            self.results[name] = work()
            step.finish()

    def record(self, name: str, result: object | None) -> None:
        """Keep the result of a step that knows for itself when it is current, and then gives None."""
        if result is None:
            self.skipped.append(name)
        else:
            self.results[name] = result


def _learnable(source: Source, wanted: Wanted, inputs: Sequence[str]) -> list[object]:
    """Say what there is to learn from, or refuse it. Return what tells any votes or values from others."""
    from fusion.data.splits.sample import Sample

    if truths := wanted.read(source):
        truths.labelled(source)
        truths.require_apart(source, inputs)
        note(f"{len(source.table):,} galaxies, {len(truths.table):,} of them with {truths.how}.")
        return [truths.digest, wanted.record()]
    labels, classes = source.table.loc[source.table["label"] != "", "label"], source.classes
    Sample.ungrouped(source).require_learnable(labels.index)
    sizes = labels.value_counts()
    listed = ", ".join(f"{name} {sizes[name]:,}" for name in classes)
    note(f"{len(source.table):,} galaxies, {len(labels):,} of them labelled: {listed}.")
    return []


def run(
    source: AnySource,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    photometry: str | Path | None = None,
    photometry_columns: Columns = None,
    sdss: bool = False,
    backbone: str | Path | None = None,
    pooling: str | None = None,
    precision: str | None = None,
    views: int | None = None,
    finetune: bool = False,
    inputs: Iterable[str] | None = None,
    votes: str | Path | pd.DataFrame | None = None,
    schema: str | Path | None = None,
    classifiers: int | None = None,
    target: str | None = None,
    cv: int | None = None,
    seed: int | None = None,
    catalogue: Catalogue = None,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> Run:
    """Run the whole job: embeddings, morphometry, colours, training, the audit and the report.

    A step whose inputs and settings are unchanged is skipped. An option that is None stays as the work folder was last
    given it, by this function or by a single step.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    photometry, photometry_columns
        A table of SDSS u, g and r magnitudes with ids or positions, and by role any of its columns that do not have a
        usual name, as in ``{"r": "MAG_R"}``.
    sdss
        Ask SDSS SkyServer for the photometry instead, by position.
    backbone, pooling, precision, views
        As for `extract_features`.
    finetune
        Train the backbone on the training set first, as `finetune` does. Later calls keep the tuned backbone, and
        tune again only if this is given and the labels have changed.
    inputs, cv, seed
        As for `train`. ``inputs=[]`` goes back to none, and ``cv=0`` to a test set.
    votes, schema, classifiers, target
        As for `train`, to predict volunteers' votes or a column of numbers in the place of the labels.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    The scores, the verdict and the path of the report.
    """
    check_photometry(photometry, photometry_columns, sdss)
    with open_job(source, workdir, columns, scheduler, catalogue=catalogue) as (folder, opened):
        step, tables = Steps(folder), modalities().values()
        quick, slow = ([each for each in tables if each.slow == slowly] for slowly in (False, True))
        folder.require_writable(layout.FEATURES, *(each.store for each in slow))
        folder.require_writable(layout.RUN_RECORD, layout.REPORT, *TRAINED, *AUDITED, *CONCLUDED)
        embedding = remembered.embedding(folder, backbone=backbone, pooling=pooling, precision=precision, views=views)
        training = remembered.training(folder, cv=cv, seed=seed, inputs=inputs)
        options = Options(photometry, photometry_columns, sdss, training.inputs)
        # Labels, photometry and inputs are checked first, so that a mistake in them does not cost an extraction.
        predicting: dict[str, Any] = {"votes": votes, "schema": schema, "classifiers": classifiers, "target": target}
        labelled = with_labels(folder.path, opened)
        learned = _learnable(labelled, remembered.wanted(folder, **predicting), training.inputs)
        if finetune:
            tuning.require_tunable(cv, classes=not learned)
            training = replace(training, cv=None)
        # A source without images is refused here, before any work.
        opened.galaxies()
        unstored = [modality.update(step, folder, opened, options) for modality in quick]
        if finetune:
            tuned, embedding = tuning.tune(opened, folder, embedding, pooling, training.seed)
            step.record("finetune", tuned)
        if embedding:
            weights = open_backbone(embedding.backbone)
            method = replace(
                embedding, backbone=weights.identity, pooling=weights.settings_for(embedding.pooling).pooling
            )
            step(
                "extract-features",
                (opened.image_digest, asdict(method)),
                [layout.FEATURES],
                lambda: fusion.extract_features(opened, workdir, **asdict(embedding)),
            )
        unstored += [modality.update(step, folder, opened, options) for modality in slow]
        stores = signature(folder.path, [layout.FEATURES, *(each.store for each in tables if each.store)])
        joined = opened.image_digest, labelled.table_digest(*opened.table.columns), stores, unstored, *learned
        outputs = [layout.SPLIT, *TRAINED]
        settings = asdict(training)
        asked: dict[str, Any] = settings | {"cv": training.cv or cv}
        step("train", (joined, settings), outputs, lambda: fusion.train(workdir, **asked, **predicting))
        trained = joined, signature(folder.path, outputs)
        step("audit-leakage", trained, AUDITED, lambda: fusion.audit_leakage(workdir))
        outputs = [*CONCLUDED, folder.free_name(layout.LABEL_NEXT)]
        # Other commands add to the report, so it need only be whole.
        lost = state(folder / layout.REPORT) is not State.INTACT
        carried = trained, content_digest(opened.catalogue)
        step("uncertainty", carried, outputs, lambda: fusion.estimate_uncertainty(workdir), forced=lost)
        metrics, audit = Metrics.read(folder / layout.METRICS), Audit.read(folder / layout.AUDIT)
    advice = tuning.advice(embedding, labelled.table["label"], metrics)
    return Run(step.results, step.skipped, metrics, audit, folder / layout.REPORT, advice)


def demo(
    workdir: str | Path = DEFAULT_WORKDIR, *, galaxies: int = DEMO_GALAXIES, backbone: str | Path = DEFAULT_BACKBONE
) -> Run:
    """Simulate a small survey inside the work folder, and run the whole job on it.

    Parameters
    ----------
    workdir
        The work folder.
    galaxies
        How many to simulate.
    backbone
        As for `extract_features`.

    Returns
    -------
    What `run` returns. Its scores say nothing about real galaxies.
    """
    from fusion.data.sources.simulate import simulate_survey

    with open_workdir(workdir) as folder:
        # A missing backbone is found before anything is simulated or set aside.
        open_backbone(backbone)
        refuse_another(folder, folder.path / DEMO_CATALOGUE)
        with atomic_path(folder.demo_source) as written:
            tables = simulate_survey(written, galaxies, mislabelled=DEMO_MISLABELLED, depth=DEMO_DEPTH)
            if hashes(written, files_in(written)) != hashes(folder.demo_source, files_in(folder.demo_source)):
                folder.set_aside("simulation", folder.demo_source.name)
        catalogue, photometry = (folder.demo_source / table.name for table in tables)
        return run(catalogue, workdir, photometry=photometry, backbone=backbone)

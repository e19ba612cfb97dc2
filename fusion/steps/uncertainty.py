"""Uncertainties for every held-out galaxy of a work folder, and how well they hold."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fusion.data.compute.progress import note
from fusion.data.errors import require_range
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path, together
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.storage.stores import read_json, write_json, write_parquet
from fusion.data.storage.workdir import open_workdir
from fusion.data.tables.carrying import carried
from fusion.data.tables.writing import write_table
from fusion.model.classifier import Classifier
from fusion.model.job import Job
from fusion.model.modalities.registry import modalities
from fusion.model.rows import Rows
from fusion.model.sampling import PASSES, PASSES_RANGE
from fusion.model.saved import SavedModel
from fusion.model.target import Coverage
from fusion.model.targets import target_of
from fusion.report.quantities import write_quantity_sections
from fusion.report.results import write_result_sections
from fusion.steps.results import UncertaintySummary
from fusion.uncertainty.held_out import judge
from fusion.uncertainty.labelling import label_next


@dataclass(frozen=True)
class Uncertainty:
    """What `estimate_uncertainty` returns.

    Attributes
    ----------
    table
        A row for each held-out galaxy, which ends with the catalogue's own columns.
    summary
        How well the probabilities and sets hold.
    passes
        The probabilities of every dropout pass.
    label_next
        The galaxies whose labels would teach the model most, best first.
    """

    table: pd.DataFrame
    summary: UncertaintySummary
    passes: xr.Dataset
    label_next: pd.DataFrame


def estimate_uncertainty(
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    passes: int = PASSES,
    coverage: float = 0.9,
    by_class: bool = False,
    seed: int = 0,
) -> Uncertainty:
    """Give the held-out galaxies probabilities and prediction sets, and write the report.

    The galaxies are the test set or, after cross-validation, all of them, each from the model that held it out. The
    files are ``uncertainty.parquet``, ``uncertainty.json``, ``uncertainty.zarr``, ``label-next.csv`` and
    ``report.html``.

    Parameters
    ----------
    workdir
        The work folder.
    passes
        How many passes of Monte Carlo dropout to average.
    coverage, by_class
        How often a prediction set must hold the true class, and whether that must be so within every class. For
        votes or a number, ``coverage`` is how often an interval must hold the true value.
    seed
        Fixes the dropout masks.

    Returns
    -------
    The table, its scores, every pass, and the galaxies to label next.
    """
    require_range("passes", passes, *PASSES_RANGE)
    with open_workdir(workdir, create=False) as folder, together():
        model = SavedModel.open(folder / layout.MODEL)
        job = Job.of_model(folder, model)
        folds = model.galaxies().query("fold >= 0")["fold"]
        target = target_of(model.record)
        rows = job.rows(folds.index, target)
        found, arrays = _assessed(model, rows, folds, target.coverage(coverage, by_class), passes, seed)

        marks = {name: model.record[name] for name in ("leakage", "doubt", "simulated")}
        settings = {"passes": passes, "coverage_asked": coverage, "by_class": by_class, "seed": seed}
        labels = job.sample.roster.loc[folds.index, "label"]
        table = pd.concat([labels.reset_index(), found], axis=1).assign(
            modalities=_modalities(rows),
            fold=folds.to_numpy(),
            leakage=marks["leakage"],
        )
        judged = judge(target, table, arrays, rows)
        table, outcomes = judged.table, judged.scores
        covariates = {"redshift": job.sample.roster["redshift"]} | {
            title: values[column]
            for name, values in job.tables.items()
            for title, column in modalities()[name].covariates.items()
        }
        summary = {
            **marks,
            **settings,
            **judged.summary,
            "calibration": model.record["calibration"],
            "shortcuts": read_json(folder.require(layout.METRICS, "train"))["shortcuts"],
            "label_next": folder.free_name(layout.LABEL_NEXT),
            "unlike_training": int(table["unlike_training"].sum()),
            "modalities": outcomes.by_group(table["modalities"]),
            "against": {
                name: outcomes.against(values.reindex(folds.index).to_numpy(float))
                for name, values in covariates.items()
            },
        }
        dataset = judged.passes.assign_coords({"galaxy": folds.index.to_numpy(object), "pass": np.arange(passes)})
        dataset.attrs = {"format_version": FORMAT_VERSION, **marks, **settings}
        with atomic_path(folder / layout.UNCERTAINTY_PASSES) as partial:
            dataset.to_zarr(partial, zarr_format=2)
        whole = carried(table, job.sample.source.catalogue)
        write_parquet(whole, folder / layout.UNCERTAINTY_TABLE, marks | settings | whole.attrs)
        write_json(summary, folder / layout.UNCERTAINTY_SUMMARY)
        ranked = label_next(job, model, table, passes, seed)
        write_table(ranked, folder / summary["label_next"])
        if summary["label_next"] != layout.LABEL_NEXT:
            note(f"{folder / layout.LABEL_NEXT} is left as you have it. The new ranking is in {summary['label_next']}.")
        (write_quantity_sections if job.truths else write_result_sections)(job, model, table, ranked, summary)
    return Uncertainty(whole, UncertaintySummary(summary), dataset, ranked)


def _assessed(
    model: SavedModel, rows: Rows, folds: pd.Series, coverage: Coverage, passes: int, seed: int
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return each galaxy's answer from the model that held it out, and the arrays behind them."""
    assert rows.looks is not None
    tables, arrays = [], {}
    for fold, members in folds.groupby(folds).indices.items():
        table, some = Classifier.of(model, fold).assess(
            rows[members].stored, rows.looks[members], coverage, passes, seed
        )
        tables.append(table.set_axis(members))
        for name, values in some.items():
            # The passes alone have an axis before that of the galaxies.
            before = values.shape[: int(name == "passes")]
            if name not in arrays:
                arrays[name] = np.empty((*before, len(rows), *values.shape[len(before) + 1 :]), values.dtype)
            arrays[name][(slice(None),) * len(before) + (members,)] = values
    return pd.concat(tables).sort_index(), arrays


def _modalities(rows: Rows) -> list[str]:
    """Name the modalities of which each galaxy has at least one value."""
    return [
        " + ".join(name for name, has in zip(rows.stored, row, strict=True) if has) or "none"
        for block in rows.in_blocks()
        for row in np.transpose([np.isfinite(values).any(axis=1) for values in block.inputs.values()])
    ]

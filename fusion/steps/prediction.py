"""Classify new galaxies with a saved model."""

from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, IntArray
from fusion.data.compute.cluster import Scheduler, on_cluster
from fusion.data.copies.matching import load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_range
from fusion.data.fingerprint import digest
from fusion.data.photometry import Photometry, check_photometry
from fusion.data.sources.binding import Columns, require_free
from fusion.data.sources.joining import open_described
from fusion.data.sources.source import InMemory, Source
from fusion.data.storage import layout
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.carrying import carried
from fusion.data.tables.writing import write_table
from fusion.features.extract import read_embeddings
from fusion.model.calibration import COVERAGE_RANGE
from fusion.model.classifier import Classifier
from fusion.model.embeddings import embedder_of, require_features, require_width
from fusion.model.inputs import table_inputs
from fusion.model.looks import looks
from fusion.model.modalities.registry import IMAGE, Options, modalities
from fusion.model.rows import Picked, blocks
from fusion.model.sampling import PASSES, PASSES_RANGE
from fusion.model.saved import SavedModel, leakage_marks
from fusion.model.target import Frequencies

# Galaxies × passes whose probabilities are held at once.
SAMPLED_AT_ONCE = 500_000
BATCH_WARNING = (
    "This batch is unlike the training set: {}. The sets' coverage and the calibration of the probabilities do not "
    "hold for it. Label some of these galaxies and give them to `fusion adapt`."
)


def predict(
    source: str | Path | Source | InMemory,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    out: str | Path | None = None,
    model: str | Path | None = None,
    photometry: Photometry | None = None,
    photometry_columns: Columns = None,
    sdss: bool = False,
    catalogue: str | Path | pd.DataFrame | None = None,
    features: str | Path | None = None,
    backbone: str | Path | None = None,
    passes: int = PASSES,
    coverage: float = 0.9,
    by_class: bool = False,
    frequencies: Frequencies = None,
    seed: int = 0,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> pd.DataFrame:
    """Classify new galaxies with a saved model.

    Parameters
    ----------
    source
        Anything that `open_source` takes, a table with a ``file`` column, a list of files, or images in memory.
    workdir
        The work folder, for its model and its cache. It may be read-only.
    out
        Also write the catalogue to this file, in the format that its extension names.
    model
        The folder of a model, if it is not the work folder's, or "galaxy-zoo" for the one in the package.
    photometry, photometry_columns
        A table of SDSS u, g and r magnitudes with ids or positions, and by role any of its columns that do not have a
        usual name, as in ``{"r": "MAG_R"}``.
    sdss
        Ask SDSS SkyServer for the photometry instead, by position.
    catalogue
        Ids, labels, positions and other columns. Its rows are matched to files by name or id, and to arrays by order.
    features
        A ``.npy`` file of embeddings, for a model that was trained on imported ones.
    backbone
        A folder with the model's pretrained weights, for a machine that cannot download them.
    passes
        How many passes of Monte Carlo dropout to average.
    coverage, by_class
        How often a prediction set must hold the true class, and whether that must be so within every class. For
        votes or a number, ``coverage`` is how often an interval must hold the true value.
    frequencies
        Your survey's counts or shares by class, or "equal", to correct the probabilities and sets to.
    seed
        Fixes the dropout masks.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    A row for every galaxy, which ends with the catalogue's own columns; ``attrs["units"]`` has their units. If the
    galaxies as a whole are unlike the training set, the column ``unlike_batch`` is true and ``attrs["batch_warning"]``
    says how.
    """
    require_range("coverage", coverage, *COVERAGE_RANGE)
    require_range("passes", passes, *PASSES_RANGE)
    check_photometry(photometry, photometry_columns, sdss)
    folder = Workdir(Path(workdir))
    saved, classifier, provenance, identity = _read_model(folder / layout.MODEL if model is None else Path(model))
    about, options = saved.record["inputs"], Options(photometry, photometry_columns, sdss)
    opened = open_described(folder, source, catalogue, columns)
    if out is not None:
        out = require_free(folder, out, opened.path, photometry, catalogue)
    further = Classifier.further(saved)
    wanted, cache = classifier.target.coverage(coverage, by_class, frequencies), folder.cache_if_made

    ids = opened.table.index
    with on_cluster(scheduler):
        tables = {
            each.name: each.for_new(opened, options, about.get(each.name), cache)
            for each in sorted(modalities().values(), key=lambda each: each.slow)
            if each.usual or each.name in about
        }
        roster = load_roster(opened, cache)
    # Before the embeddings are loaded, as the search for copies needs as much memory as they do.
    in_training = ids.isin(provenance.recognise(roster, opened.path, cache).index)
    failures, framing = roster["failure"].copy(), pd.Series("", ids, dtype=str)
    values = {name: table_inputs(tables[name], saved.columns[name], ids) for name in tables if name in about}
    inputs = {name: Picked.of(each) for name, each in values.items()}
    if IMAGE in about:
        with on_cluster(scheduler):
            inputs[IMAGE], lost, cautions = _embeddings(opened, saved, features, backbone, cache)
        failures.update(pd.Series(lost, dtype=str))
        framing.update(pd.Series(cautions, dtype=str))
    else:
        unknown = ~np.isfinite(np.hstack(list(values.values()))).any(axis=1)
        failures = failures.mask(unknown & (failures == ""), f"it has no {' or '.join(about)}, which the model needs")
    good = np.flatnonzero(failures == "")
    if not len(good):
        raise FusionError(f"{opened.path}: no galaxy could be classified. The first: {failures.iloc[0]}.")

    def picked(rows: IntArray) -> dict[str, Picked]:
        return {name: each[rows] for name, each in inputs.items()}

    def assessed(rows: IntArray) -> pd.DataFrame:
        return classifier.assess(picked(rows), looks(roster.iloc[rows]), wanted, passes, seed, further)[0]

    found = pd.concat([assessed(good[rows]) for rows in blocks(len(good), SAMPLED_AT_ONCE // passes)])
    found.index, distinct = ids[good], _distinct(roster.iloc[good])
    how = classifier.unlike_batch(picked(good[distinct]), found["unlike_training"][distinct].sum())
    unlike_training = found.pop("unlike_training").reindex(ids, fill_value=False)
    marks = leakage_marks(saved.record, provenance.doubt_about(roster, opened.path))
    flags = {
        "in_training": in_training,
        "unlike_training": unlike_training,
        "unlike_batch": bool(how),
        "calibrated": saved.calibrated,
        "framing": framing,
        "leakage": marks["leakage"],
        "failure": failures,
        # As columns, these stay with the rows through CSV, a join or a selection. `fractions` needs them.
        "model_id": identity,
        **classifier.target.assumptions(wanted),
    }
    answers = classifier.target.with_gaps(found, ids).fillna({"unlike_reason": ""})
    pieces = [
        opened.table[["ra", "dec"]],
        answers,
        *(tables[name] for name, each in modalities().items() if each.store),
    ]
    given = {"label": opened.table["label"], "file": opened.file_names()}
    table = pd.concat(pieces, axis=1).assign(**flags, **given).rename_axis("id").reset_index()
    table.attrs = {
        "batch_warning": how and BATCH_WARNING.format(how),
        **classifier.target.marks(classifier.calibration, wanted),
        "modalities": saved.record["modalities"],
        **marks,
        **({"scarce": scarce} if (scarce := saved.record.get("scarce")) else {}),
        "simulated": opened.simulated or saved.record["simulated"],
        "coverage": coverage if saved.calibrated else None,
    }
    table = carried(table, opened.catalogue)
    if out is not None:
        write_table(table, out, table.attrs)
    return table


def _distinct(roster: pd.DataFrame) -> BoolArray:
    """Mark the first row of each image, since its repeats are no more evidence about a batch."""
    images = pd.Index([digest(record) if record else row for row, record in enumerate(roster["fingerprint"])])
    return ~images.duplicated()


def _read_model(folder: Path) -> tuple[SavedModel, Classifier, Provenance, str]:
    """Read a model's files, again if a `train` beside this command replaced them meanwhile."""
    while True:
        saved = SavedModel.open(folder)
        try:
            read = saved, Classifier.of(saved), saved.provenance(), saved.identity()
        except FusionError:
            if saved.is_current():
                raise
        else:
            if saved.is_current():
                return read


def _embeddings(
    source: Source, saved: SavedModel, file: str | Path | None, backbone: str | Path | None, cache: Path | None
) -> tuple[Picked, dict[str, str], dict[str, str]]:
    """Return the source's embeddings, made as the model's were, with failures and framing cautions by id.

    The row of a galaxy that failed must not be read.
    """
    require_features(saved, file)
    if file is not None:
        embeddings, failures = read_embeddings(Path(file), source)
        require_width(saved, embeddings, file)
        return Picked.of(embeddings), failures, {}
    done = embedder_of(saved, backbone, cache)(source.galaxies(), source.path)
    places = pd.Index(done.ids).get_indexer(source.table.index)
    return Picked(done.embeddings, places), done.mapped.failures, done.cautions

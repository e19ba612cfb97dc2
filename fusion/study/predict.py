"""Vote fractions for new images, from a trained cell."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from fusion.data.compute.cluster import Scheduler, on_cluster
from fusion.data.copies.matching import load_roster
from fusion.data.errors import FusionError, require_range
from fusion.data.sources.binding import Columns, require_free
from fusion.data.sources.joining import open_described
from fusion.data.sources.source import InMemory, Source
from fusion.data.storage.layout import DEFAULT_WORKDIR, STUDY
from fusion.data.storage.stores import read_json, reading
from fusion.data.storage.workdir import Workdir
from fusion.data.surveys.schemas import Schema
from fusion.data.tables.writing import write_table
from fusion.features.backbones.backbone import RECORD, open_backbone
from fusion.features.embedding import Embedder
from fusion.model.saved import leakage_marks
from fusion.study.cells import HEAD, PASSES
from fusion.study.head import VoteHead, vote_fractions


def find_cell(workdir: Workdir, cell: str | Path | None) -> Path:
    """Return a cell's folder, given it or its name; by default the cell with the least validation loss."""
    cells = {path.parent.name: path.parent for path in sorted(workdir.path.glob(f"{STUDY}/cells/[!.]*/{RECORD}"))}
    if cell is None and cells:
        records = {name: read_json(path / RECORD) for name, path in cells.items()}
        return cells[min(cells, key=lambda name: records[name]["history"][records[name]["best_epoch"]]["val_loss"])]
    if cell is None:
        raise FusionError(f"{workdir.path} holds no trained cell. Run `fusion study` first, or pass --cell DIR.")
    folder = cells.get(str(cell), Path(cell))
    if not (folder / HEAD).is_file():
        raise FusionError(f"{cell}: not a trained cell. Those of a study are in {workdir / STUDY / 'cells'}.")
    return folder


def predict_votes(
    source: str | Path | Source | InMemory,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    cell: str | Path | None = None,
    out: str | Path | None = None,
    passes: int = PASSES,
    columns: Columns = None,
    scheduler: Scheduler = None,
) -> pd.DataFrame:
    """Predict volunteers' vote fractions with one of a study's networks.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    cell
        The name or folder of a trained network. None is the one with the least validation loss.
    out
        Also write the table to this file, in the format that its extension names.
    passes
        How many dropout passes to average.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.
    scheduler
        The address of a Dask cluster to share the work out on, or a client of one.

    Returns
    -------
    A row for every galaxy. Each answer has a ``_fraction`` of those who are asked, and its ``_error``. Each question
    has the share who are ``_asked``, and means little where that is small.
    """
    require_range("passes", passes, 1, 1000)
    folder = Workdir(Path(workdir))
    trained = open_backbone(find_cell(folder, cell))
    opened = open_described(folder, source, None, columns)
    if out is not None:
        out = require_free(folder, out, opened.path)
    record = read_json(trained.folder / RECORD)
    schema = Schema.of(record["schema"])
    with reading(trained.folder / HEAD):
        state = load_file(trained.folder / HEAD)
        head = VoteHead(state["weight"].shape[1], len(schema.columns))
        head.load_state_dict(state)
    cache = folder.cache_if_made
    with on_cluster(scheduler):
        roster = load_roster(opened, cache)
        embed = Embedder(trained, trained.settings_for(None), "fp32", 1, False, cache, record.get("bands", "colour"))
        done = embed(opened.galaxies(), opened.path)
    blocks = torch.from_numpy(done.embeddings).split(max(1, 2**16 // passes))
    fractions, errors = np.concatenate([vote_fractions(head.sample(rows, passes), schema) for rows in blocks], axis=1)
    found = {}
    for question, span, asked in zip(schema.questions, schema.spans, schema.asked(fractions).T, strict=True):
        found[f"{question.name}_asked"] = asked
        for name, fraction, error in zip(question.columns, fractions[:, span].T, errors[:, span].T, strict=True):
            found |= {f"{name}_fraction": fraction, f"{name}_error": error}
    ids = opened.table.index
    marks = leakage_marks(record, trained.provenance.doubt_about(roster, opened.path))
    table = pd.concat([opened.table[["ra", "dec"]], pd.DataFrame(found, done.ids).reindex(ids)], axis=1)
    table = table.assign(
        in_training=ids.isin(trained.provenance.recognise(roster, opened.path, cache).index),
        leakage=marks["leakage"],
        failure=[done.mapped.failures.get(name, "") for name in ids],
    )
    table = table.rename_axis("id").reset_index()
    table.attrs = {**marks, "cell": trained.folder.name, "simulated": opened.simulated or record["simulated"]}
    if out is not None:
        write_table(table, out, table.attrs)
    return table

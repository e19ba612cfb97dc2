"""Save galaxies that are in memory as one Parquet file, for later steps and other processes to read."""

import io
import json
from itertools import batched, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.images.container import image_stem
from fusion.data.images.rows import FEWEST_SLAB_ROWS
from fusion.data.sources.folders import named_files
from fusion.data.sources.source import Source
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.receipts import State, state
from fusion.data.storage.stores import digest
from fusion.data.tables import columns

DIGEST_KEY = b"galaxy-fusion content"


def save_source(source: Source, table: pd.DataFrame, path: Path) -> None:
    """Write the ``table`` that a source was made of, with its arrays if it has any, unless the file holds just that."""
    arrays = [galaxy.container.pixels for galaxy in source.cutouts if hasattr(galaxy.container, "pixels")]
    notes = {"units": table.attrs.get("units", {})}
    plain = _plain(source, table, anchored=not arrays)
    rows = pd.util.hash_pandas_object(plain).tolist()
    content = digest(list(plain), rows, notes, source.image_digest if arrays else None).encode()
    if state(path) is State.INTACT and pq.read_schema(path).metadata.get(DIGEST_KEY) == content:
        return
    arrow = pa.Table.from_pandas(plain, preserve_index=False)
    arrow = arrow.replace_schema_metadata({DIGEST_KEY: content, b"PANDAS_ATTRS": json.dumps(notes)})
    with atomic_path(path) as partial:
        if not arrays:
            pq.write_table(arrow, partial)
            return
        names = ("pixels" + "_" * length for length in count())
        field = pa.field(next(name for name in names if name not in plain), pa.large_binary())
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(partial, arrow.schema.append(field), **options) as writer:
            for some in batched(range(len(arrays)), FEWEST_SLAB_ROWS, strict=False):
                images = pa.array([_encoded(arrays[row]) for row in some], field.type)
                writer.write_table(arrow.slice(some[0], len(some)).append_column(field, images))


def _encoded(array: Any) -> bytes:
    np.save(out := io.BytesIO(), array, allow_pickle=False)
    return out.getvalue()


def _plain(source: Source, table: pd.DataFrame, anchored: bool) -> pd.DataFrame:
    """Return the table with its ids, with any objects as text, and if ``anchored`` with its files' whole paths."""
    plain, files = table.copy(), columns.find_column(table, columns.FILE_NAMES)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            plain[name] = cells = table[name].astype("string")
            if anchored and (name == files or image_stem(next(filter(None, cells.dropna()), ""))):
                plain[name] = [str(file or "") for file in named_files(table, name, Path.cwd())]
    if "id" not in columns.named(table) and not columns.find_column(table, columns.ID_NAMES):
        plain["id"] = source.table.index
    plain.attrs = {}
    return plain.rename(columns=str)

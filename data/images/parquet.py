"""Parquet files that hold the images themselves, as Hugging Face's datasets do."""

import hashlib
import io
import json
import os
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import NDArray

from fusion.data.errors import FusionError, GalaxyError, examples
from fusion.data.images import multimodal
from fusion.data.images.container import Listing
from fusion.data.images.cutout import Cutout
from fusion.data.images.pictures import decode_picture
from fusion.data.images.rows import Row, Stack
from fusion.data.images.stack_layout import (
    IMAGE_NAMES,
    SURE_LABEL_NAMES,
    first_of,
    label_name,
    one_hot_codes,
    with_labels,
)
from fusion.data.limits import MAX_CHUNK_BYTES, check_content, check_table
from fusion.data.storage.receipts import file_state
from fusion.data.tables.labels import LABEL_NAMES
from fusion.data.tables.reading import as_frame

PARQUET_SUFFIXES = (".parquet", ".pq")
SLAB_BYTES, MOST_SLAB_ROWS = 2**24, 256
# The first bytes of PNG, JPEG, TIFF, WebP, GIF and NumPy files. Other columns of bytes hold text.
SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"RIFF", b"GIF8", npy.MAGIC_PREFIX)


def _open(path: Path) -> pq.ParquetFile:
    # With a buffer, a row group is read a page at a time and not whole.
    return pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


@dataclass(frozen=True)
class ParquetStack(Stack):
    """A column of encoded images or of nested lists. ``starts`` has each row group's first row, and then the count."""

    starts: tuple[int, ...]

    def slab(self, row: int) -> range:
        """Return the rows that are unpacked with one, all of its row group."""
        group = bisect(self.starts, row) - 1
        start = row - (row - self.starts[group]) % self.slab_rows
        return range(start, min(start + self.slab_rows, self.starts[group + 1]))

    def load(self, rows: range) -> Any:
        """Read on in a row group to the rows, or start it again if they have been passed."""
        group = bisect(self.starts, rows.start) - 1
        cursor = _cursor(self, group, file_state(self.path), os.getpid())
        return [_stored(cell) for cell in cursor.read(rows.start - self.starts[group], len(rows))]

    def cutout(self, stored: Any, where: str) -> Cutout:
        """Decode one row."""
        if isinstance(stored, dict):
            return multimodal.cutout(stored, where)
        if isinstance(pixels := _pixels(stored, where), bytes):
            return decode_picture(io.BytesIO(pixels), where)
        return super().cutout(pixels, where)

    def key(self, stored: Any) -> str:
        """Hash one row, as its file or its array would be hashed."""
        if isinstance(stored, dict):
            return multimodal.key(stored)
        if isinstance(pixels := _pixels(stored, self.path), bytes):
            return hashlib.sha256(pixels).hexdigest()[:32]
        return super().key(pixels)


@dataclass
class _Cursor:
    """A place in a row group, which can only be read from its start."""

    stack: ParquetStack
    group: int
    at: int = 0
    batches: Iterator[Any] | None = None

    def read(self, start: int, count: int) -> list[Any]:
        # After an error, the next read starts afresh.
        batches, self.batches, cells = self.batches, None, []
        if batches is None or self.at > start:
            self.at = 0
            batches = _open(self.stack.path).iter_batches(
                self.stack.slab_rows, [self.group], [self.stack.name], use_threads=False
            )
        while self.at < start + count and (batch := next(batches, None)) is not None:
            cells += batch.column(0)[max(0, start - self.at) : start + count - self.at]
            self.at += len(batch)
        self.batches = batches
        return cells


@lru_cache(maxsize=2)
def _cursor(stack: ParquetStack, group: int, state: tuple[int, ...], process: int) -> _Cursor:
    return _Cursor(stack, group)


def _stored(cell: Any) -> Any:
    """Return a cell as bytes, an array, the Multimodal Universe's fields, or None if it has no image."""
    cell = cell.value if isinstance(cell, pa.ExtensionScalar) else cell
    if cell is None or not cell.is_valid:
        return None
    if isinstance(cell, pa.StructScalar):
        if "bytes" in cell:
            return cell["bytes"].as_py()
        fields = {"flux": "flux" if "flux" in cell else "array"} | {field: field for field in multimodal.FIELDS}
        found = {
            field: value for field, key in fields.items() if key in cell and (value := _stored(cell[key])) is not None
        }
        return found if {"flux", "band"} <= found.keys() else None
    return _array(cell.values) if _depth(cell.type) else cell.as_py()


def _array(values: Any) -> NDArray[Any] | None:
    """Return nested lists as an array, or None if their lengths differ."""
    shape = [len(values)]
    while _depth(values.type) and len(values):
        values = getattr(values, "storage", values)
        if len(lengths := values.value_lengths().unique()) > 1 or values.null_count:
            return None
        shape.append(lengths[0].as_py())
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _depth(kind: Any) -> int:
    """Return how deeply a type nests lists."""
    kind = getattr(kind, "storage_type", kind)
    return 1 + _depth(kind.value_type) if pa.types.is_nested(kind) and hasattr(kind, "value_type") else 0


def _pixels(stored: Any, where: object) -> bytes | NDArray[Any]:
    if stored is None:
        raise GalaxyError(f"{where}: the row holds no whole image")
    if not isinstance(stored, bytes) or not stored.startswith(npy.MAGIC_PREFIX):
        return stored
    try:
        return np.load(io.BytesIO(stored))
    except (ValueError, EOFError) as error:
        raise GalaxyError(f"{where}: the array is damaged or pickled ({error})") from error


class ParquetRow(Row):
    """Opens Parquet files that have a column of images."""

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open such a file. Any other is left to the reader of tables."""
        if path.suffix.lower() not in PARQUET_SUFFIXES or path.is_dir():
            return None
        try:
            with _open(path) as file:
                found = [field.name for field in file.schema_arrow if _holds_images(file, field)]
                return _list(path, file, found, [name for name in named if name]) if found else None
        except (OSError, ValueError, pa.ArrowException) as error:
            raise FusionError(f"{path}: cannot be read as a table: {error}") from error


def _holds_images(file: pq.ParquetFile, field: pa.Field) -> bool:
    kind = field.type
    if pa.types.is_struct(kind):
        names = set(kind.names)
        return "bytes" in names or (
            "band" in names and any(_depth(kind[n].type) == 3 for n in names & {"flux", "array"})
        )
    if kind in (pa.binary(), pa.large_binary()):
        cells = (cell for batch in file.iter_batches(8, columns=[field.name]) for cell in batch[0].to_pylist())
        return next(filter(None, cells), b"").startswith(SIGNATURES)
    return _depth(kind) in (2, 3) and first_of([field.name], IMAGE_NAMES) is not None


def _list(path: Path, file: pq.ParquetFile, found: list[str], named: list[str]) -> Listing:
    name = first_of(found, (*named, *IMAGE_NAMES)) or found[0]
    if len(found) > 1 and not first_of(found, (*named, *IMAGE_NAMES)):
        raise FusionError(f"{path}: {examples(found)} could each be the images. Pick one with --column file=NAME.")
    schema, groups = file.schema_arrow, list(map(file.metadata.row_group, range(file.num_row_groups)))
    check_table(path, file.metadata.num_rows, len(schema))
    if not file.metadata.num_rows:
        raise FusionError(f"{path}: the table has no rows.")
    row_bytes = max(group.total_byte_size // max(1, group.num_rows) for group in groups)
    if row_bytes > MAX_CHUNK_BYTES:
        raise FusionError(f"{path}: its rows are of over 1 GiB each. Cut the galaxies out of these images.")
    starts = tuple(accumulate((group.num_rows for group in groups), initial=0))
    stack = ParquetStack(path, name, min(MOST_SLAB_ROWS, max(1, SLAB_BYTES // max(1, row_bytes))), starts)
    table = _table(path, file, found).assign(**dict.fromkeys({name} & set(named), ""))
    parts = schema.field(name).type.names if pa.types.is_struct(schema.field(name).type) else []
    if "path" in parts and "path" not in table:
        table["path"] = file.read([f"{name}.path"])[name].combine_chunks().field(0).to_pylist()
    if "scale" in parts:
        table = multimodal.describe(table, _array(file.read([f"{name}.scale"])[name].combine_chunks().field(0)))
    classes = {
        key: names for key, names in _class_names(schema).items() if names and key in table.select_dtypes("number")
    }
    label = label_name(table)
    if label is None and len(classes) == 1:
        label = next(iter(classes))
        table.attrs["named"] = {**table.attrs.get("named", {}), "label": label}
    for key, names in classes.items():
        if (table[key] >= len(names)).any():
            raise FusionError(f"{path}: column {key!r} has classes beyond the {len(names)} that its metadata name.")
        table[key] = table[key].astype(object).map(dict(enumerate(names))).fillna("")
    rows = [Row(path, stack, row) for row in range(len(table))]
    return Listing(with_labels(table, ())[0], rows, tuple(classes.get(label or "", ())))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return by column the names that Hugging Face's metadata give to its numbers."""
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    labels = {key: each for key, each in about.items() if isinstance(each, dict) and each.get("_type") == "ClassLabel"}
    return {key: each.get("names") or [] for key, each in labels.items()}


def _table(path: Path, file: pq.ParquetFile, images: list[str]) -> pd.DataFrame:
    """Read the columns that have one value a row, and labels that are one-hot."""
    plain = [field.name for field in file.schema_arrow if not pa.types.is_nested(field.type) and not _depth(field.type)]
    batches, size = [], 0
    for batch in file.iter_batches(MOST_SLAB_ROWS * 4, columns=[name for name in plain if name not in images]):
        batches.append(batch)
        check_content(path, size := size + batch.nbytes)
    table = pd.DataFrame(index=range(file.metadata.num_rows))
    if batches and batches[0].num_columns:
        # Without the metadata that pandas left, an index is a column like any other.
        arrow = pa.Table.from_batches(batches).replace_schema_metadata()
        table = as_frame(arrow.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get))
    label = first_of(file.schema_arrow.names, (*SURE_LABEL_NAMES, *LABEL_NAMES))
    if label and _depth(file.schema_arrow.field(label).type):
        if (values := _array(file.read([label])[label].combine_chunks())) is None:
            raise FusionError(f"{path}: {label!r} holds lists of several lengths. Store one class for each galaxy.")
        table[label] = values.ravel() if values.size == len(table) else one_hot_codes(values, f"{path}: {label!r}")
    notes = json.loads((file.schema_arrow.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    table.attrs = {"path": str(path), "units": notes.get("units", {})}
    return table

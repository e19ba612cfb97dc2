"""Versioned files that appear whole or not at all."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.atomic import atomic_path
from fusion.data.errors import FusionError

FORMAT_VERSION = 2
METADATA_KEY = b"galaxy_fusion"


def digest(*parts: object) -> str:
    """Return a hash of values that JSON can hold, for telling whether they have changed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Return a hash of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def check_version(path: Path, metadata: Mapping[str, Any]) -> None:
    """Refuse a store that this release did not write and cannot read."""
    version = metadata.get("format_version")
    if not isinstance(version, int):
        raise FusionError(f"{path}: this has no format version, so galaxy-fusion did not write it.")
    if version > FORMAT_VERSION:
        raise FusionError(
            f"{path}: format version {version} is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade galaxy-fusion."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read a store into an error that names it."""
    if not path.exists():
        raise FusionError(f"{path}: no such file.")
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise FusionError(f"{path}: damaged or unreadable ({error}). Run the step that writes it again.") from error


def write_json(content: Mapping[str, Any], path: Path) -> None:
    """Write strict JSON with a format version. NaN becomes null."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, default=lambda value: value.tolist())
    strict = json.loads(text, parse_constant=lambda _: None)
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(strict, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    with reading(path):
        content = dict(json.loads(path.read_text(encoding="utf-8")))
    check_version(path, content)
    return content


def write_parquet(table: pd.DataFrame, path: Path, metadata: Mapping[str, Any]) -> None:
    """Write a table with a format version and JSON metadata in its schema."""
    table = table.copy(deep=False)
    table.attrs = {}
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    ours = json.dumps({"format_version": FORMAT_VERSION, **metadata}).encode()
    with atomic_path(path) as partial:
        pq.write_table(arrow.replace_schema_metadata({**arrow.schema.metadata, METADATA_KEY: ours}), partial)


def read_parquet(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table and the metadata that `write_parquet` wrote."""
    with reading(path):
        arrow = pq.ParquetFile(path).read()
        metadata = json.loads((arrow.schema.metadata or {}).get(METADATA_KEY, b"{}"))
    check_version(path, metadata)
    return arrow.to_pandas(), metadata

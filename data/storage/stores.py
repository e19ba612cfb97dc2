"""Versioned files that appear whole or not at all."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.errors import FusionError, NewerFormatError
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.migration import FORMAT_VERSION, METADATA_KEY, migrate
from fusion.data.storage.receipts import altered


def digest(*parts: object) -> str:
    """Return a hash of values that JSON can hold, for telling whether they have changed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def damaged(path: Path, cause: object) -> FusionError:
    """Return the error for a store that cannot be used."""
    return FusionError(f"{path}: damaged ({cause}). Delete it, and run the step that writes it again.")


class Record(dict[str, Any]):
    """What a store says of itself. If an entry is missing, the error names the store."""

    path = Path()

    def __missing__(self, key: str) -> Any:
        raise damaged(self.path, f"it has no entry {key!r}")


class Result(Record):
    """A record whose entries are its attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self[name]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read one that `write_json` wrote."""
        result = cls(read_json(path))
        result.path = path
        return result


def check_version(path: Path, metadata: Mapping[str, Any]) -> Record:
    """Return a store's metadata in today's format. One that is not ours, or is from a later release, is refused."""
    path = path.parent if path.name == ".zattrs" else path
    version = metadata.get("format_version")
    if not isinstance(version, int):
        raise FusionError(
            f"{path}: this has no format version, so it is damaged or galaxy-fusion did not write it. "
            "Move it, or choose another --workdir."
        )
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path}: format version {version} is newer than this release reads ({FORMAT_VERSION}). "
            "Upgrade galaxy-fusion."
        )
    record = Record(migrate(path, dict(metadata)))
    record.path = path
    return record


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read a store into an error that names it, and hold arrays in a folder to its receipt."""
    if not path.exists():
        raise FusionError(f"{path}: no such file.")
    try:
        yield
    except FusionError, MemoryError, PermissionError:
        raise
    # Every format's library has errors of its own.
    except Exception as error:
        raise damaged(path, error) from error
    # Zarr fills in for a chunk that is lost, and neither it nor safetensors has checksums.
    if path.suffix != ".json" and (lost := altered(path) if path.is_dir() else altered(path.parent, path.name)):
        raise damaged(path, f"{lost[0]} is missing or has changed")


def write_json(content: Mapping[str, Any], path: Path) -> None:
    """Write strict JSON with a format version. NaN becomes null."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, default=lambda value: value.tolist())
    strict = json.loads(text, parse_constant=lambda _: None)
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(strict, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    with reading(path):
        return check_version(path, json.loads(path.read_text(encoding="utf-8")))


def write_parquet(table: pd.DataFrame, path: Path, metadata: Mapping[str, Any]) -> None:
    """Write a table with a format version and JSON metadata in its schema."""
    table = table.copy(deep=False)
    table.attrs = {}
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    ours = json.dumps({"format_version": FORMAT_VERSION, **metadata}).encode()
    with atomic_path(path) as partial:
        arrow = arrow.replace_schema_metadata({**arrow.schema.metadata, METADATA_KEY: ours})
        pq.write_table(arrow, partial, write_page_checksum=True)


def read_parquet_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata that `write_parquet` wrote."""
    with reading(path):
        return check_version(path, json.loads((pq.read_schema(path).metadata or {}).get(METADATA_KEY, b"{}")))


def read_parquet(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table and the metadata that `write_parquet` wrote."""
    metadata = read_parquet_metadata(path)
    with reading(path):
        table = pq.ParquetFile(path, page_checksum_verification=True).read().to_pandas()
    if table.empty:
        raise damaged(path, "it has no rows")
    return table, metadata

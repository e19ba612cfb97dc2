"""Which SOURCE a work folder belongs to, also after either has moved."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.compute.cluster import Scheduler, on_cluster
from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.keys import fill_keys
from fusion.data.sources.saving import save_source
from fusion.data.sources.source import ROLES, InMemory, Source, in_memory, open_source
from fusion.data.storage import layout
from fusion.data.storage.atomic import require_replaceable
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.storage.stores import read_json, write_json
from fusion.data.storage.workdir import Workdir, open_workdir
from fusion.data.tables.columns import with_names
from fusion.data.tables.reading import as_frame, read_table
from fusion.data.tables.writing import check_output

LANDMARKS = 16
type Columns = Mapping[str, str] | None
type AnySource = str | Path | Source | InMemory
type Catalogue = str | Path | pd.DataFrame | None


def _landmark(source: Source, name: str) -> list[str]:
    """Return what tells a galaxy from another with its id: its image and its position, each "" if unknown."""
    row, image = source.table.index.get_loc(name), ""
    if source.cutouts:
        with suppress(GalaxyError):
            image = source.cutouts[row].image_key
    position = source.table[["ra", "dec"]].iloc[row]
    return [image, "{:.4f} {:.4f}".format(*position) if position.notna().all() else ""]


def _landmarks(source: Source) -> dict[str, list[str]]:
    """Describe a few galaxies, by which the source is known again under another path."""
    ids = source.table.index
    return {name: _landmark(source, name) for name in ids[:: max(1, math.ceil(len(ids) / LANDMARKS))]}


def _remembered(folder: Workdir) -> Path:
    record = read_json(folder / layout.SOURCE_RECORD)
    relative = Path(os.path.normpath(folder.path.resolve() / record["relative_source"]))
    absolute = Path(record["source"])
    if not relative.exists() or relative.resolve() == absolute.resolve():
        return absolute
    # A source that was moved or copied together with the work folder is the one that is meant. A namesake is not.
    with suppress(FusionError):
        if _recognises(folder, open_source(relative, record["column_names"]), record):
            return relative
    return absolute


def _holds_work(folder: Workdir) -> bool:
    work = (*layout.OUTPUTS, layout.LABELS)
    return (folder / layout.SOURCE_RECORD).exists() and any((folder / name).exists() for name in work)


def _recognises(folder: Workdir, source: Source, record: dict[str, Any]) -> bool:
    """Tell whether a source holds the galaxies that the folder's work was done on, under the same ids."""
    if not record["landmarks"]:
        return record["image_digest"] in (None, source.image_digest)
    agreeing = [
        not any(marks) or any(then and then == now for then, now in zip(marks, _landmark(source, name), strict=True))
        for name, marks in record["landmarks"].items()
        if name in source.table.index
    ]
    return 2 * sum(agreeing) > len(agreeing)


def refuse_another(folder: Workdir, path: Path, opened: Source | None = None) -> None:
    """Refuse a source while the folder holds work on another. A demo is set aside.

    If the folder's source has moved, it is known again by the galaxies in ``opened``.
    """
    if not _holds_work(folder):
        return
    record, remembered = read_json(folder / layout.SOURCE_RECORD), _remembered(folder)
    if Path(record["relative_source"]) == layout.DEMO_CATALOGUE:
        if path.resolve() != (folder.path / layout.DEMO_CATALOGUE).resolve():
            folder.set_aside("demo", *layout.OUTPUTS)
            folder.set_aside("demo-labels", layout.LABELS, f"{layout.LABELS}-journal", even_foreign=True)
    elif remembered.exists() and remembered.resolve() != path.resolve():
        raise FusionError(
            f"{folder.path} holds work on {remembered}, not {path}. Choose another folder with --workdir. "
            "To add galaxies to this job, add them to its own source; only they are computed."
        )
    elif Path(record["source"]).resolve() != path.resolve() and not (opened and _recognises(folder, opened, record)):
        raise FusionError(
            f"{folder.path} holds work on {record['source']}, and {path} does not have the same galaxies under the "
            "same ids. Choose another folder with --workdir."
        )


def _named_columns(
    folder: Workdir, source: str | Path, given: Mapping[str, str], *, may_have_moved: bool = False
) -> dict[str, str]:
    """Add to the ``given`` columns those named before, if the source is the folder's or may be as that is gone."""
    if not (folder / layout.SOURCE_RECORD).exists():
        return dict(given)
    remembered = _remembered(folder)
    moved = may_have_moved and not remembered.exists() and _holds_work(folder)
    ours = moved or remembered.resolve() == Path(source).resolve()
    return {**(read_json(folder / layout.SOURCE_RECORD)["column_names"] if ours else {}), **given}


def open_with(
    folder: Workdir, source: str | Path | Source, columns: Columns = None, *, may_have_moved: bool = False
) -> Source:
    """Open a source with the columns that it names, and any others that were named for it here."""
    path, given = (source.path, source.column_names) if isinstance(source, Source) else (source, {})
    names = _named_columns(folder, path, {**given, **(columns or {})}, may_have_moved=may_have_moved)
    return open_source(source, None if names == given else names)


def bind(folder: Workdir, source: str | Path | Source, columns: Columns = None) -> Source:
    """Open a source and remember it as the folder's."""
    opened = open_with(folder, source, columns, may_have_moved=True)
    refuse_another(folder, opened.path, opened)
    fill_keys(opened.cutouts, folder.cache)
    record = {
        "format_version": FORMAT_VERSION,
        "source": str(opened.path),
        "relative_source": os.path.relpath(opened.path, folder.path.resolve()),
        "column_names": dict(opened.column_names),
        "landmarks": _landmarks(opened),
    }
    if not (folder / layout.SOURCE_RECORD).exists() or read_json(folder / layout.SOURCE_RECORD) != record:
        write_json(record, folder / layout.SOURCE_RECORD)
    return opened


def _saved(folder: Workdir, galaxies: InMemory, catalogue: Catalogue, columns: Columns) -> Path:
    """Save galaxies in memory as the folder's source. They take the place of saved ones only if they are the same."""
    path, is_table = Path(os.path.abspath(folder / layout.SAVED_SOURCE)), hasattr(galaxies, "columns")  # noqa: PTH100
    given = galaxies if is_table else catalogue
    if given is None:
        bare = in_memory(galaxies)
        # Images that come again without their catalogue do not lose it.
        if path.exists() and [*open_with(folder, path).image_keys().values()] == [*bare.image_keys().values()]:
            return path
        given = pd.DataFrame({"file": bare.file_names()} if bare.cutouts[0].path else {"id": bare.table.index})
        is_table = bare.cutouts[0].path is not None
    table = read_table(given) if isinstance(given, str | Path) else as_frame(given)
    table = with_names(table, _named_columns(folder, path, columns or {}), ROLES)
    source = in_memory(table) if is_table else in_memory(galaxies, table)
    if not is_table and source.cutouts[0].path:
        raise FusionError("name the files in the catalogue's column 'file', and give the catalogue as the source.")
    refuse_another(folder, path, source)
    if _holds_work(folder) and not _recognises(folder, source, read_json(folder / layout.SOURCE_RECORD)):
        raise FusionError(f"{folder.path} holds work on other galaxies, or under other ids. Choose another workdir.")
    save_source(source, table, path)
    return path


@contextmanager
def open_job(
    source: AnySource,
    workdir: str | Path,
    columns: Columns = None,
    scheduler: Scheduler = None,
    *,
    catalogue: Catalogue = None,
) -> Iterator[tuple[Workdir, Source]]:
    """Lock a work folder, open a source as its own, and share out the block's work on any cluster.

    A table or arrays in memory, the latter with a row each in ``catalogue``, are first saved in the folder.
    """
    if catalogue is not None and (isinstance(source, str | Path | Source) or hasattr(source, "columns")):
        raise FusionError("catalogue= is for arrays in memory. Give a table that names files as the source itself.")
    source = Path(source) if isinstance(source, os.PathLike) else source
    # A mistyped path is refused here, before it leaves an empty work folder.
    if isinstance(source, str | Path) and not Path(source).exists():
        raise FusionError(f"{source}: no such file or folder.")
    with on_cluster(scheduler), open_workdir(workdir) as folder:
        if not isinstance(source, str | Path | Source):
            source = _saved(folder, source, catalogue, columns)
        yield folder, bind(folder, source, columns)


def bound_source(folder: Workdir) -> Source:
    """Open the remembered source as it is now."""
    if not (folder / layout.SOURCE_RECORD).exists():
        raise FusionError(f"{folder.path} holds no work yet. Run `fusion extract-features SOURCE` first.")
    remembered = _remembered(folder)
    if not remembered.exists():
        raise FusionError(
            f"{remembered}, the source of {folder.path}, is gone. "
            "If it moved, run `fusion extract-features` on its new place; nothing is computed twice."
        )
    opened = open_source(remembered, read_json(folder / layout.SOURCE_RECORD)["column_names"])
    fill_keys(opened.cutouts, folder.cache)
    return opened


def require_free(folder: Workdir, path: str | Path, *inputs: object) -> Path:
    """Refuse, before any work is done, a table that would take the place of an input, a result or a user's file."""
    keep = [Path(each) for each in inputs if isinstance(each, str | Path)]
    with suppress(FusionError):
        keep.append(_remembered(folder))
    path = check_output(path, keep)
    if path.name in layout.OUTPUTS and (path.parent / layout.SOURCE_RECORD).exists():
        raise FusionError(f"{path}: the work folder needs this name for a result of its own. Choose another.")
    require_replaceable(path)
    return path

"""Give receipts to outputs that have none, as in a work folder that was copied without its hidden files."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from fusion.data.errors import FusionError, NewerFormatError
from fusion.data.storage import layout
from fusion.data.storage.atomic import write_receipt
from fusion.data.storage.receipts import files_in, hashes, read_receipt
from fusion.data.storage.stores import read_json, read_parquet_metadata

# The files that hold a folder's format version.
_RECORDS = (".zattrs", "model.json", "backbone.json", layout.SECTION_RECORD)
# Files that bear none. A user may have edited them, so they are kept when they are replaced.
_UNMARKED = (layout.REPORT, layout.SPLIT, layout.LEAK_FREE_SPLIT, "fusion-split.csv", layout.LABEL_NEXT)
_RANKED = "rank id label predicted confidence entropy mutual_information unlike_training leakage"


def _bears_our_mark(path: Path) -> bool:
    try:
        if path.is_dir():
            return any(read_json(path / name) for name in _RECORDS if (path / name).exists())
        if path.suffix == ".parquet":
            return bool(read_parquet_metadata(path))
        return path.suffix == ".json" and bool(read_json(path))
    except NewerFormatError:
        raise
    except FusionError:
        return False


def _untouched_ranking(folder: Path) -> bool:
    """Tell whether ``label-next.csv`` has only the columns and labels that it was written with."""
    with suppress(OSError, ValueError, KeyError):
        ranked = pd.read_csv(folder / layout.LABEL_NEXT, dtype=str, keep_default_na=False)
        labels = pd.read_parquet(folder / layout.UNCERTAINTY_TABLE).set_index("id")["label"]
        return " ".join(ranked) == _RANKED and ranked["label"].equals(ranked["id"].map(labels).fillna(""))
    return False


def _adopt(folder: Path, names: tuple[str, ...]) -> None:
    ours = filter(_bears_our_mark, (path for name in names for path in folder.glob(name)))
    if not (stores := [path for path in ours if read_receipt(path) is None]):
        return
    unmarked = [folder / name for name in _UNMARKED] + list(folder.glob(f"{layout.PANELS}/*.png"))
    for path in unmarked:
        if path.is_file() and read_receipt(path) is None:
            trusted = path.name == layout.LABEL_NEXT and _untouched_ranking(folder)
            write_receipt(path, hashes(path, ["."]) if trusted else {".": []})
    demo, record = folder / layout.DEMO_CATALOGUE.parent, folder / layout.SOURCE_RECORD
    if record in stores and demo.exists() and Path(read_json(record)["relative_source"]) == layout.DEMO_CATALOGUE:
        write_receipt(demo, hashes(demo, files_in(demo)))
    for path in stores:
        if path.parent.name == layout.FIGURES:
            items = read_json(path / layout.SECTION_RECORD)["content"]
            figures: dict[str, list[str]] = {f"{item['name']}.pdf": [] for item in items if item["kind"] == "figure"}
            write_receipt(path, figures | hashes(path, [layout.SECTION_RECORD]))
        else:
            write_receipt(path, hashes(path, files_in(path)))


def adopt(folder: Path) -> None:
    """Give receipts to the outputs in a locked work folder that have none.

    A store from a later release is refused.
    """
    _adopt(folder, (*layout.OUTPUTS, f"{layout.FIGURES}/other-splits", layout.SOURCE_RECORD))
    for study in (folder / layout.STUDY, *folder.glob(f"{layout.EARLIER}/study-*/{layout.STUDY}")):
        _adopt(study, ("cells/[!.]*", f"{layout.FIGURES}/[!.]*", "results.zarr", "study.json"))

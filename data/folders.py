"""Find image files: all those under a folder, or those that a catalogue names."""

import os
import re
from pathlib import Path, PureWindowsPath

import pandas as pd

from fusion.data import columns, layout
from fusion.data.errors import FusionError
from fusion.data.images import image_stem
from fusion.data.split_files import SPELLINGS
from fusion.data.splits import PARTS

# Folders that are places and not classes: the parts of a split, and Galaxy Zoo DECaLS's archives and strips of sky.
PLACE = re.compile(rf"(?i:{'|'.join((*PARTS, *SPELLINGS))})|J\d{{3}}|gz_decals_dr5_png_part\d")


def _may_hold_galaxies(subfolder: Path, above: set[Path]) -> bool:
    """Rule out hidden folders, those that archivers and file servers add, work folders, and links that loop."""
    if subfolder.name.startswith((".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")):
        return False
    return not (os.path.isfile(subfolder / layout.SOURCE_RECORD) or subfolder.resolve() in above)  # noqa: PTH113


def list_folder(folder: Path) -> pd.DataFrame:
    """Return a catalogue of the images under a folder, labelled by the first level of subfolders that are classes."""
    files: list[Path] = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        relative = Path(parent).relative_to(folder)
        above = {(folder / each).resolve() for each in (relative, *relative.parents)}
        subfolders[:] = [name for name in subfolders if _may_hold_galaxies(Path(parent, name), above)]
        files += [relative / name for name in names if image_stem(name) and not name.startswith(".")]
    if not files:
        raise FusionError(f"{folder}: no PNG, JPEG or FITS images here or in its subfolders.")
    files.sort()
    for file in files:
        # Python keeps the bytes of such a name as lone surrogates, which no store can hold.
        if re.search(r"[\ud800-\udfff]", str(file)):
            raise FusionError(f"{folder}: the name {os.fsencode(file)!r} is not UTF-8. Rename it.")
    # A lone subfolder such as images/ is a place too.
    depth = 0
    while True:
        labels = [file.parts[depth] if len(file.parts) > depth + 1 else "" for file in files]
        found = set(labels) - {""}
        if not found or (len(found) > 1 and not all(map(PLACE.fullmatch, found))):
            break
        depth += 1
    table = pd.DataFrame({"file": [file.as_posix() for file in files], "label": labels})
    table.attrs["path"] = str(folder)
    return table


def named_files(table: pd.DataFrame, column: str | None, folder: Path | None) -> list[Path | None]:
    """Return the files that a column names, with either kind of slash, starting from ``folder``."""
    if column is None or folder is None:
        return [None] * len(table)
    written = columns.texts(table, column)
    names = written.str.replace("\\", "/", regex=False)
    on_drive = written.str.match(r"[A-Za-z]:[/\\]|\\\\").to_numpy(bool)
    if os.name != "nt" and on_drive.any():
        names[on_drive] = _off_drive(list(names[on_drive]), folder)
    return [folder / name if name else None for name in names]


def _off_drive(names: list[str], folder: Path) -> list[str]:
    """Find under ``folder`` the files of a catalogue that was written on Windows with paths such as C:/survey/a.png.

    Only folders that all the paths share are dropped, so that no galaxy gets another's image of the same name.
    """
    parts = [PureWindowsPath(name).parts for name in names]
    for depth in range(1, min(map(len, parts))):
        if len({each[:depth] for each in parts}) > 1:
            break
        tails = ["/".join(each[depth:]) for each in parts]
        if any((folder / tail).exists() for tail in tails):
            return tails
    return names

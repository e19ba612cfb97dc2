"""Find image files: all those under a folder, or those that a catalogue names."""

import os
import re
from itertools import product
from pathlib import Path, PureWindowsPath

import pandas as pd

from fusion.data.errors import FusionError, examples
from fusion.data.images.container import image_stem
from fusion.data.storage import layout
from fusion.data.tables import columns
from fusion.data.tables.labels import PARTS, SPELLINGS

_WORDS = "|".join((*PARTS, *SPELLINGS, "images?", "imgs?"))
# Folders that are places and not classes: images and the parts of a split, as in images_train or "Test set 2", and
# Galaxy Zoo DECaLS's archives and strips of sky.
PLACE = re.compile(
    rf"(?i:(data[ _-]?)?({_WORDS})([ _-]?({_WORDS}|set|data|rev|\d))*)|J\d{{3}}|gz_decals_dr5_png_part\d"
)
# Words in the names of the files that surveys and their tools save beside a cutout.
COMPANION = re.compile(
    r"(seg|segmentation|mask|msk|weight|wht|wgt|wt|sigma|sig|rms|var|variance|ivar|invvar|err|error|unc|noise|psf|dq|flag)"
    r"(map|im|img|bit)?s?"
)
# Those of the words that may name a class as well.
CLASS_WORDS = ("noise", "psf", "var", "unc", "error")
UNLABELLED = re.compile("unlabell?ed", re.IGNORECASE)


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
        images = _without_companions([name for name in names if image_stem(name) and not name.startswith(".")])
        others = [name for name in subfolders if not COMPANION.fullmatch(name.lower())]
        # At the top, beside other folders, it may be a class.
        if images and (relative.parts or not others):
            subfolders[:] = others
        files += [relative / name for name in images]
    if not files:
        raise FusionError(f"{folder}: no PNG, JPEG or FITS images here or in its subfolders.")
    files.sort()
    for file in files:
        # Python keeps the bytes of such a name as lone surrogates, which no store can hold.
        if re.search(r"[\ud800-\udfff]", str(file)):
            raise FusionError(f"{folder}: the name {os.fsencode(file)!r} is not UTF-8. Rename it.")
    table = pd.DataFrame({"file": [file.as_posix() for file in files], "label": _labels(files, folder)})
    table.attrs["path"] = str(folder)
    return table


def _without_companions(names: list[str]) -> list[str]:
    """Leave out a file with a `COMPANION` word if the rest of its name is another's, as a_seg is beside a_sci."""
    words = {name: tuple(re.findall(r"[^\W\d_]+|\d+", image_stem(name).lower())) for name in names}
    marked = {word for word in set().union(*words.values()) if COMPANION.fullmatch(word)}
    rest = {name: tuple(word for word in each if word not in marked) for name, each in words.items()}
    bases: set[tuple[str, ...]] = set()
    for each in (words[name] for name in names if marked and rest[name] == words[name]):
        bases.update(each[:end] for end in range(len(each) + 1))
        bases.update(each[:place] + each[place + 1 :] for place, word in enumerate(each) if word.isalpha())
    return [name for name in names if rest[name] == words[name] or rest[name] not in bases]


def _labels(files: list[Path], folder: Path) -> list[str]:
    """Return each file's folder at the first level that holds classes, or "" if it has none."""
    branches = [file.parts[:-1] for file in files]
    labelled = {branch for branch in set(branches) if not any(map(UNLABELLED.fullmatch, branch))}
    depth = 0
    while found := {branch[depth] for branch in labelled if len(branch) > depth}:
        places = set(filter(PLACE.fullmatch, found))
        if len(found) > 1 and not places:
            places = {name for name in found if COMPANION.fullmatch(name.lower()) and name.lower() not in CLASS_WORDS}
        # A lone subfolder is a place, whatever its name.
        if len(found) > 1 and places != found:
            # Beside classes, DEV is the de Vaucouleurs profile and no part of a split.
            if any(place.lower() != "dev" for place in places):
                raise FusionError(
                    f"{folder}: folders that are not classes ({examples(sorted(places))}) stand beside others "
                    f"({examples(sorted(found - places))}), so the labels are unclear. Give the folder that holds the "
                    "classes, move the others out, or name a folder 'unlabelled' if its galaxies have no class. "
                    "If all are classes, list the files in a catalogue."
                )
            break
        depth += 1
    return [branch[depth] if branch in labelled and len(branch) > depth else "" for branch in branches]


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
    shared = 0
    for level in zip(*(each[:-1] for each in parts), strict=False):
        if len({name.lower() for name in level}) > 1:
            break
        shared += 1
    # Windows ignores case, so the shared folders may be spelled several ways, of which one is right here.
    spellings = dict.fromkeys(each[:shared] for each in parts)
    for depth, spelling in product(range(1, shared + 1), spellings):
        tails = ["/".join(spelling[depth:] + each[shared:]) for each in parts]
        if any((folder / tail).exists() for tail in tails):
            return tails
    return names

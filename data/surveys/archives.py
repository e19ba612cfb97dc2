"""Unpack a ZIP archive inside one folder, and nowhere else."""

import math
import shutil
import zipfile
from pathlib import Path, PureWindowsPath

from fusion.data.compute.progress import progress_bar
from fusion.data.errors import FusionError
from fusion.data.limits import UNPACKING_ERRORS, check_unpacked


def unpack(archive: Path, folder: Path) -> None:
    """Write an archive's files under ``folder``. Nothing is written if any would land outside it.

    A link in the archive becomes a plain file. Each file is checked against the CRC that the archive records.
    """
    try:
        check_unpacked(archive, math.inf)
        with zipfile.ZipFile(archive) as packed:
            entries = [(entry, _place(entry, archive, folder)) for entry in packed.infolist() if not entry.is_dir()]
            with progress_bar(f"Unpacking {archive.name}", len(entries)) as advance:
                for entry, path in entries:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with packed.open(entry) as stream, path.open("wb") as out:
                        shutil.copyfileobj(stream, out)
                    advance(1)
    except RuntimeError as error:
        # The archive is whole, but has a password or a compression that the module lacks.
        raise FusionError(
            f"{archive}: cannot be unpacked ({error}). Unpack it with another program, and give that folder as SOURCE."
        ) from error
    except UNPACKING_ERRORS as error:
        raise FusionError(f"{archive}: cannot be unpacked ({error}). Get the file again.") from error


def _place(entry: zipfile.ZipInfo, archive: Path, folder: Path) -> Path:
    # A Windows path splits at either slash, and knows a drive when it sees one.
    name = PureWindowsPath(entry.filename)
    path = folder.joinpath(*name.parts)
    if name.anchor or ".." in name.parts or folder.resolve() not in path.resolve().parents:
        raise FusionError(
            f"{archive}: its entry {entry.filename!r} would land outside the folder. Nothing was unpacked."
        )
    return path

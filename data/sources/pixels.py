"""From a catalogue's columns to each galaxy's image files, its companions and the size to cut."""

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data import sky
from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import FusionError, examples
from fusion.data.images.container import image_stem
from fusion.data.images.fits_bands import usual_case
from fusion.data.images.galaxy import Companion
from fusion.data.images.mosaics import Files, FitsGalaxy, is_fits
from fusion.data.sources.folders import COMPANION, named_files
from fusion.data.tables import columns

COMPANIONS = {
    "weight": ("weight_file", "weight_map", "weight", "sigma_file", "sigma"),
    "mask": ("mask_file", "mask"),
    "segmap": ("segmap_file", "segmap", "segmentation"),
    "psf": ("psf_file", "psf"),
}
SIZE_NAMES = ("size", "cutout_size", "stamp_size")
# Each row's file by band, or under "" if one column names them.
type FilesByBand = dict[str, list[Path | None]]


def image_files(table: pd.DataFrame, folder: Path | None) -> FilesByBand:
    """Return the files of the ``file`` column, or if there is none, of each ``file_BAND`` column."""
    if folder is None:
        return {}
    if column := columns.find_column(table, columns.FILE_NAMES):
        return {"": named_files(table, column, folder)}
    found = _band_columns(table, ["file"])
    files = dict(
        zip(usual_case(list(found)), (named_files(table, each, folder) for each in found.values()), strict=True)
    )
    for column, paths in zip(found.values(), files.values(), strict=True):
        if pictures := [path.name for path in dict.fromkeys(paths) if path and not is_fits(path)]:
            raise FusionError(
                f"{columns.origin(table)}: column {column!r} names {examples(pictures)}, but the file of a band must "
                "be FITS. If these are the galaxies' pictures, pick the column with --column file=NAME."
            )
    return files


def _band_columns(table: pd.DataFrame, stems: Sequence[str]) -> dict[str, str]:
    """Return by band the columns called STEM_BAND that name images, which file_size and sigma_r do not."""
    pattern = re.compile(rf"(?:{'|'.join(stems)})_(?!(?:file|map|name|loc|path|url)$)([^\W_]+(?:-\w+)?)", re.IGNORECASE)
    matches = ((found[1], column) for column in table.columns if (found := pattern.fullmatch(str(column).strip())))
    return {
        band: column
        for band, column in matches
        if not COMPANION.fullmatch(band.lower()) and _names_images(table, column)
    }


def _names_images(table: pd.DataFrame, column: str) -> bool:
    return table[column].dtype.kind not in "iuf" and any(map(image_stem, columns.texts(table, column).unique()))


def companion_files(table: pd.DataFrame, role: str, folder: Path | None) -> Sequence[Companion]:
    """Return each row's file of one kind, or its files by band. ``sigma`` or ``psf`` may just as well hold numbers."""
    if role in columns.named(table):
        return named_files(table, columns.named(table)[role], folder)
    found = (columns.find_column(table, [name]) for name in COMPANIONS[role])
    common = named_files(table, next((name for name in found if name and _names_images(table, name)), None), folder)
    by_band = _band_columns(table, COMPANIONS[role])
    if not by_band:
        return common
    files = {"": common} | {band.lower(): named_files(table, column, folder) for band, column in by_band.items()}
    return [
        {band: path for band, path in zip(files, row, strict=True) if path} for row in zip(*files.values(), strict=True)
    ]


def sharing(paths: Sequence[Path | None], ra: FloatArray, dec: FloatArray) -> BoolArray:
    """Mark the rows whose file is named for galaxies at different positions."""
    names = {path: os.path.normpath(path) for path in set(paths) if path}
    codes = pd.factorize(np.array([path and names[path] for path in paths], object))[0]
    rows = np.flatnonzero((codes >= 0) & np.isfinite(ra))
    _, first, inverse = np.unique(codes[rows], return_index=True, return_inverse=True)
    directions = sky.unit_vectors(ra[rows], dec[rows])
    apart = sky.separation_arcsec(directions, directions[first[inverse]]) > columns.SAME_GALAXY_ARCSEC
    return np.isin(codes, codes[rows[apart]])


def row_images(files: FilesByBand, ra: FloatArray, dec: FloatArray) -> list[Any]:
    """Return each row's image as `Galaxy` takes it. Rows with the same FITS files share one `Files`."""
    rows = list(zip(*files.values(), strict=True))
    counts, shared = Counter(rows), np.any([sharing(paths, ra, dec) for paths in files.values()], axis=0)
    made: dict[tuple[Path | None, ...], Any] = {}
    for row, is_shared in zip(rows, shared.tolist(), strict=True):
        if row in made:
            continue
        if not any(row) or ("" in files and not ((is_shared or counts[row] > 1) and is_fits(row[0]))):
            made[row] = row[0]
        else:
            made[row] = FitsGalaxy(Files(tuple(zip(files, row, strict=True)), counts[row], is_shared))
    return [made[row] for row in rows]


def cutout_sizes(table: pd.DataFrame) -> FloatArray:
    """Return the side of each cutout in arcseconds, or NaN where it is to follow the galaxy."""
    column = columns.named(table).get("size") or columns.find_column(table, SIZE_NAMES[1:])
    if column is None and "size" not in columns.named(table):
        # A plain "size" may as well be a word, a length in pixels or kiloparsecs, or a file's bytes.
        column = columns.find_column(table, ["size"])
        if column and not (
            columns.unit(table, column) in ("", "arcsec", *columns.ARCSECONDS_IN)
            and pd.to_numeric(table[column], errors="coerce").notna().sum() > len(table) / 2
        ):
            column = None
    if column is None:
        return np.full(len(table), math.nan)
    if (unit := columns.unit(table, column)).startswith(("px", "pix")):
        raise FusionError(f"{columns.origin(table)}: column {column!r} is in {unit}. Give the size in arcseconds.")
    return columns.numbers(table, column) * columns.ARCSECONDS_IN.get(unit, 1)

"""Colours and absolute magnitudes from a table of SDSS photometry."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data import columns, sky
from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import FusionError, examples, require_choice, require_range
from fusion.data.sources import Source
from fusion.data.stores import write_parquet
from fusion.data.tables import read_table
from fusion.data.workdir import DEFAULT_WORKDIR, open_workdir

COLOURS = ("g_r", "u_r", "abs_mag_r")
MATCH_RADIUS_ARCSEC = 2.0
# Spellings of a band's column, best first, with the magnitude type and whether it is dereddened.
SPELLINGS = (
    ("dered_{}", "model", True),
    ("{}_dered", "model", True),
    ("modelMag_{}", "model", False),
    ("cModelMag_{}", "cmodel", False),
    ("petroMag_{}", "petrosian", False),
    # SkyServer's u, g, r and VizieR's umag, gmag, rmag are model magnitudes.
    ("{}mag", "model", False),
    ("mag_{}", "model", False),
    ("{}", "model", False),
)
PLAUSIBLE = {"mag": (5, 30), "g_r": (-1, 3.5), "u_r": (-1, 8), "abs_mag_r": (-28, -8)}
# Below 600 km/s a galaxy's own motion rivals the Hubble flow, so its redshift gives no distance.
REDSHIFT_RANGE = (0.002, 10)


@dataclass(frozen=True)
class Colours:
    """A ``table`` with a row for every galaxy, NaN where unknown, and the ``conventions`` behind its numbers."""

    table: pd.DataFrame
    conventions: dict[str, Any]

    @property
    def matched(self) -> int:
        """How many galaxies were found in the photometry."""
        return int(self.table["matched"].sum())


def absolute_magnitude(apparent_mag: FloatArray, redshift: FloatArray) -> FloatArray:
    """Return m minus the Planck 2018 distance modulus, NaN where the redshift is missing or gives no distance."""
    from astropy.cosmology import Planck18

    # Each modulus is a numerical integral, and interpolating it in log z is good to 1e-4 mag.
    grid = np.log10(np.geomspace(*REDSHIFT_RANGE, 256))
    usable = np.where((redshift >= REDSHIFT_RANGE[0]) & (redshift <= REDSHIFT_RANGE[1]), redshift, np.nan)
    return apparent_mag - np.interp(np.log10(usable), grid, Planck18.distmod(10**grid).value)


def _plausible(values: FloatArray, name: str) -> FloatArray:
    low, high = PLAUSIBLE[name]
    return np.where((values >= low) & (values <= high), values, np.nan)


def _magnitudes(table: pd.DataFrame) -> tuple[dict[str, FloatArray], dict[str, Any]]:
    """Read u, g and r of one type, so that a colour never mixes two."""

    def found(pattern: str) -> dict[str, str]:
        return {band: name for band in "ugr" if (name := columns.find_column(table, [pattern.format(band)]))}

    usable = [spelling for spelling in SPELLINGS if "r" in found(spelling[0])]
    if not usable:
        raise FusionError(
            f"{columns.origin(table)}: no r-band magnitudes. Name the columns like dered_r, modelMag_r, rmag or r; "
            f"they are {examples(table.columns, 12)}."
        )
    pattern, kind, dereddened = next((each for each in usable if len(found(each[0])) > 1), usable[0])
    names, dust = found(pattern), found("extinction_{}")
    values = {band: _plausible(columns.numbers(table, name), "mag") for band, name in names.items()}
    if not dereddened and set(dust) >= set(names):
        values = {band: values[band] - columns.numbers(table, dust[band]) for band in names}
        dereddened = True
    extinction = "dereddened" if dereddened else "not corrected"
    values = {band: values.get(band, np.full(len(table), np.nan)) for band in "ugr"}
    return values, {"magnitude_type": kind, "extinction": extinction, "columns": names}


def _rows_by_id(ids: pd.Index, table: pd.DataFrame, magnitudes: dict[str, FloatArray]) -> IntArray:
    present = [name for each in columns.ID_NAMES if (name := columns.find_column(table, [each]))]
    if not present:
        raise FusionError(
            f"{columns.origin(table)}: to be matched it needs an 'id' column, or ra and dec on both sides."
        )
    column = max(present, key=lambda name: columns.texts(table, name).isin(ids).sum())
    theirs = pd.DataFrame({"id": columns.identifiers(table, column).to_numpy(), **magnitudes}).drop_duplicates()
    theirs = theirs[theirs["id"].isin(ids)]
    if len(repeated := theirs.loc[theirs["id"].duplicated(), "id"]):
        raise FusionError(f"{columns.origin(table)}: ids {examples(repeated)} have rows that disagree. Keep one each.")
    return pd.Series(theirs.index, theirs["id"]).reindex(ids, fill_value=-1).to_numpy(int)


def match_colours(
    source: Source,
    photometry: str | Path | pd.DataFrame,
    *,
    match: str = "auto",
    radius_arcsec: float = MATCH_RADIUS_ARCSEC,
) -> Colours:
    """Give each galaxy g−r, u−r and Mr. "auto" matches on the sky if both tables have positions, and else by id."""
    require_choice("match", match, ("auto", "id", "sky"))
    require_range("the match radius in arcseconds", radius_arcsec, 0.01, 60)
    table = photometry if isinstance(photometry, pd.DataFrame) else read_table(photometry)
    magnitudes, conventions = _magnitudes(table)
    ours = sky.unit_vectors(source.table["ra"].to_numpy(), source.table["dec"].to_numpy())
    theirs = sky.unit_vectors(*columns.positions(table))
    placed = np.isfinite(ours).any() and np.isfinite(theirs).any()
    if match == "sky" and not placed:
        raise FusionError(f"{source.path} and {columns.origin(table)} both need ra and dec to be matched on the sky.")
    by_sky = match == "sky" or (match == "auto" and placed)
    if by_sky:
        rows = sky.nearest_within(ours, theirs, radius_arcsec)
    else:
        rows = _rows_by_id(source.table.index, table, magnitudes)
    if (rows < 0).all():
        how = f"within {radius_arcsec}″ (are ra and dec in degrees?)" if by_sky else "by id"
        raise FusionError(f"{columns.origin(table)}: no row matches a galaxy of {source.path} {how}.")

    def taken(values: FloatArray) -> FloatArray:
        return np.where(rows >= 0, values[rows], np.nan)

    u, g, r = (taken(magnitudes[band]) for band in "ugr")
    g_r, u_r = _plausible(g - r, "g_r"), _plausible(u - r, "u_r")
    # When both colours are absurd, the band they share is the culprit.
    r = np.where(np.isfinite(g + u) & np.isnan(g_r) & np.isnan(u_r), np.nan, r)
    redshift, redshift_from = source.table["redshift"].to_numpy(), "catalogue"
    if np.isnan(redshift).all() and columns.find_column(table, columns.REDSHIFT_NAMES):
        redshift, redshift_from = taken(columns.optional_numbers(table, columns.REDSHIFT_NAMES)), "photometry"
    result = {
        "id": source.table.index,
        "g_r": g_r,
        "u_r": u_r,
        "abs_mag_r": _plausible(absolute_magnitude(r, redshift), "abs_mag_r"),
        "mag_r": r,
        "matched": rows >= 0,
        "separation_arcsec": np.where(rows >= 0, sky.separation_arcsec(ours, theirs[rows]), np.nan),
    }
    conventions |= {
        "k_correction": "none",
        "cosmology": "Planck18",
        "redshift_from": redshift_from,
        "match": "sky" if by_sky else "id",
        "match_radius_arcsec": radius_arcsec if by_sky else None,
    }
    return Colours(pd.DataFrame(result), conventions)


def catalogue_digest(source: Source) -> str:
    """Return a hash of what colours take from the catalogue."""
    return source.table_digest("ra", "dec", "redshift")


def add_colours(
    source: str | Path | Source,
    photometry: str | Path | pd.DataFrame,
    workdir: str | Path = DEFAULT_WORKDIR,
    *,
    match: str = "auto",
    radius_arcsec: float = MATCH_RADIUS_ARCSEC,
) -> Colours:
    """Match a source with photometry as `match_colours` does, and write ``colours.parquet``."""
    with open_workdir(workdir) as folder:
        opened = folder.bind(source)
        colours = match_colours(opened, photometry, match=match, radius_arcsec=radius_arcsec)
        metadata = {
            "conventions": colours.conventions,
            "settings": {"match": match, "radius_arcsec": radius_arcsec},
            "catalogue_digest": catalogue_digest(opened),
        }
        write_parquet(colours.table, folder / "colours.parquet", metadata)
    return colours

"""Colours and absolute magnitudes from a table of SDSS photometry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusion.data import sky
from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError, UsageError, examples, require_choice, require_range
from fusion.data.sdss import MAX_RADIUS_ARCSEC, query_sdss
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.stores import write_parquet
from fusion.data.tables import columns
from fusion.data.tables.reading import as_frame, read_table

if TYPE_CHECKING:
    from astropy.table import Table

type Photometry = str | Path | pd.DataFrame | Table
COLOURS = ("g_r", "u_r", "abs_mag_r")
MATCH_RADIUS_ARCSEC = 2.0
BANDS = ("u", "g", "r")
ROLES = ("id", "ra", "dec", "redshift", *BANDS)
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
# The spellings that other photometric systems share, and the units that make r a radius.
ANY_SYSTEM = ("{}mag", "mag_{}", "{}")
RADIUS_UNITS = ("arcsec", "arcmin", "deg", "kpc", "mpc", "pix", "pixel", "pixels")
# A spelling's columns by band, their magnitude type and whether they are dereddened.
Spelled = tuple[dict[str, str], str, bool]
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


def read_photometry(photometry: Photometry, column_names: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Read a table of photometry.

    Parameters
    ----------
    photometry
        A file, a pandas DataFrame or an astropy Table.
    column_names
        By role, the columns that do not have a usual name, as in ``{"r": "MAG_R"}``.

    Returns
    -------
    The table, which remembers the named columns.
    """
    table = read_table(photometry) if isinstance(photometry, str | PathLike) else as_frame(photometry)
    return columns.with_names(table, column_names, ROLES, "--photometry-column")


def _bands(table: pd.DataFrame, pattern: str) -> dict[str, str]:
    """Return by band the columns that follow a spelling, whichever the user named."""
    # VizieR's _r is the distance from the search position.
    names = [name for name in table.columns if name != "_r" and columns.unit(table, name) not in RADIUS_UNITS]
    spelled = pd.DataFrame(columns=names)
    found = {band: name for band in BANDS if (name := columns.find_column(spelled, [pattern.format(band)]))}
    if pattern not in ANY_SYSTEM or "r" not in found:
        return found
    capital = _is_capital("r", found["r"])
    found |= {band: name for band in "bv" if (name := columns.find_column(spelled, [pattern.format(band)]))}
    # Beside r, G is Gaia's and U is Johnson's.
    found = {band: name for band, name in found.items() if _is_capital(band, name) == capital}
    # Johnson's system has B and V where SDSS has g, and its U and R are other filters.
    johnson = {"b", "v"} & found.keys()
    if (johnson and "g" not in found) or (capital and len(johnson) == 2):
        return {}
    return {band: name for band, name in found.items() if band in BANDS}


def _is_capital(band: str, column: str) -> bool:
    """Tell whether a column with a spelling of `ANY_SYSTEM` writes its band as a capital."""
    return band.upper() in re.sub("mag", "", column, count=1, flags=re.IGNORECASE).strip(" _-.([")[:1]


def _best(spellings: list[Spelled]) -> Spelled:
    """Return the first spelling with the most bands. Beside a small r, Rmag is another system's and comes last."""
    any_small = any("R" not in found["r"] for found, _, _ in spellings)

    def merit(spelling: Spelled) -> tuple[bool, int]:
        foreign = any_small and re.fullmatch(r"R[\W_]*mag.*|[mM]ag[\W_]*R\W*", spelling[0]["r"])
        return not foreign, len(spelling[0])

    return max(spellings, key=merit)


def _require_magnitudes(table: pd.DataFrame, names: dict[str, str]) -> dict[str, FloatArray]:
    """Return the bands' columns, refusing one that holds something else, such as fluxes or radii."""
    values = {band: columns.numbers(table, name) for band, name in names.items()}
    # SExtractor writes 99 for a non-detection, and other tables write 99.99 or 0.
    values = {band: np.where((each == 0) | (np.abs(each) // 1 == 99), np.nan, each) for band, each in values.items()}
    checks = [(band, "mag", "its median", values[band]) for band in reversed(names)]
    # The fluxes of faint galaxies lie in the range of magnitudes, but give no galaxy's colour.
    checks += [(b, f"{b}_r", f"its median {b}−r", values[b] - values["r"]) for b in names if b != "r"]
    for band, quantity, words, found in checks:
        given = found[np.isfinite(found)]
        if len(given) >= 10 and np.isnan(_plausible(given, quantity)).mean() > 0.5:
            low, high = PLAUSIBLE[quantity]
            raise FusionError(
                f"{columns.origin(table)}: column {names[band]!r} does not hold apparent magnitudes: {words} is "
                f"{np.median(given):.3g}, and most values lie outside {low} to {high}. "
                f"Convert it{columns.or_option(table, band)}."
            )
    return {band: _plausible(each, "mag") for band, each in values.items()}


def _magnitudes(table: pd.DataFrame) -> tuple[dict[str, FloatArray], dict[str, Any]]:
    """Read u, g and r of one type, so that a colour never mixes two unless the user names them so."""
    named = {band: name for band, name in columns.named(table).items() if band in BANDS}
    spellings = [(_bands(table, pattern), kind, dereddened) for pattern, kind, dereddened in SPELLINGS]
    usable = [each for each in spellings if "r" in each[0]]
    # A named column of a known spelling brings its type, and the other bands of that type.
    alike = [each for each in usable if any(each[0].get(band) == name for band, name in named.items() if name)]
    if "r" in named:
        unknown: list[Spelled] = [({"r": name}, name, False)] if (name := named["r"]) else []
        usable = [each for each in alike if each[0]["r"] == named["r"]] or unknown
    else:
        usable = alike or usable
    if not usable:
        raise FusionError(
            f"{columns.origin(table)}: no r-band magnitudes in SDSS's system, which Johnson's U, B, V and R are not. "
            f"Name the columns like dered_r, modelMag_r, rmag or r{columns.or_option(table, 'r')}; "
            f"they are {examples(table.columns, 12)}."
        )
    found, kind, dereddened = _best(usable)
    names = {band: name for band in BANDS if (name := named.get(band, found.get(band)))}
    dust = _bands(table, "extinction_{}")
    values = _require_magnitudes(table, names)
    if not dereddened and set(dust) >= set(names):
        values = {band: values[band] - columns.numbers(table, dust[band]) for band in names}
        dereddened = True
    extinction = "dereddened" if dereddened else "not corrected"
    values = {band: values.get(band, np.full(len(table), np.nan)) for band in BANDS}
    return values, {"magnitude_type": kind, "extinction": extinction, "columns": names}


def check_photometry(photometry: Photometry | None, names: Columns, sdss: bool, *, needed: bool = False) -> None:
    """Refuse options about photometry that do not go together."""
    if sdss and photometry is not None:
        raise UsageError("give either --photometry TABLE or --sdss, not both.")
    if needed and not sdss and photometry is None:
        raise UsageError("give either --photometry TABLE or --sdss.")
    if names and photometry is None:
        raise UsageError("--photometry-column needs --photometry TABLE.")


def _check_matching(match: str, radius_arcsec: float) -> None:
    require_choice("match", match, ("auto", "id", "sky"))
    require_range("the match radius in arcseconds", radius_arcsec, 0.01, MAX_RADIUS_ARCSEC)


def match_colours(
    source: Source,
    photometry: Photometry,
    *,
    match: str = "auto",
    radius_arcsec: float = MATCH_RADIUS_ARCSEC,
) -> Colours:
    """Give each galaxy g−r, u−r and Mr. "auto" matches on the sky if both tables have positions, and else by id."""
    _check_matching(match, radius_arcsec)
    table = read_photometry(photometry)
    magnitudes, conventions = _magnitudes(table)
    ours = sky.unit_vectors(source.table["ra"].to_numpy(), source.table["dec"].to_numpy())
    theirs = sky.unit_vectors(*columns.positions(table))
    placed = np.isfinite(ours).any() and np.isfinite(theirs).any()
    if match == "sky" and not placed:
        raise FusionError(f"{source.path} and {columns.origin(table)} both need ra and dec to be matched on the sky.")
    by_sky = match == "sky" or (match == "auto" and placed)
    spellings = ["id"] if "id" in columns.named(table) else columns.ALL_ID_NAMES
    if by_sky:
        rows = sky.nearest_within(ours, theirs, radius_arcsec)
    elif present := [name for each in spellings if (name := columns.find_column(table, [each]))]:
        rows = columns.rows_by_id(table, present, source.table.index, pd.DataFrame(magnitudes))
    else:
        raise FusionError(
            f"{columns.origin(table)}: to be matched it needs an 'id' column, or ra and dec on both sides. "
            f"Add one{columns.or_option(table, 'id')}."
        )
    if (rows < 0).all():
        how = f"within {radius_arcsec}″ (are ra and dec in degrees?)" if by_sky else "by id"
        raise FusionError(f"{columns.origin(table)}: no row matches a galaxy of {source.path} {how}.")

    def taken(values: FloatArray) -> FloatArray:
        return np.where(rows >= 0, values[rows], np.nan)

    u, g, r = (taken(magnitudes[band]) for band in BANDS)
    g_r, u_r = _plausible(g - r, "g_r"), _plausible(u - r, "u_r")
    # When both colours are absurd, the band they share is the culprit.
    r = np.where(np.isfinite(g + u) & np.isnan(g_r) & np.isnan(u_r), np.nan, r)
    redshift, redshift_from = source.table["redshift"].to_numpy(), "catalogue"
    if np.isnan(redshift).all() and columns.joined_columns(table, columns.REDSHIFT_NAMES):
        redshift, redshift_from = taken(columns.redshifts(table)), "photometry"
    result = {
        "id": source.table.index,
        "g_r": g_r,
        "u_r": u_r,
        "abs_mag_r": _plausible(absolute_magnitude(r, redshift), "abs_mag_r"),
        "mag_r": r,
        "matched": rows >= 0,
        "separation_arcsec": np.where(rows >= 0, sky.separation_arcsec(ours, theirs[rows]), np.nan),
    }
    if survey := table.attrs.get("survey"):
        result["objid"] = np.where(rows >= 0, table["objid"].to_numpy(object)[rows], "")
        conventions["survey"] = survey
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
    source: AnySource,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    photometry: Photometry | None = None,
    photometry_columns: Columns = None,
    sdss: bool = False,
    match: str = "auto",
    radius_arcsec: float = MATCH_RADIUS_ARCSEC,
    catalogue: Catalogue = None,
    columns: Columns = None,
) -> Colours:
    """Give each galaxy g−r, u−r and Mr, and write ``colours.parquet``.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    photometry, photometry_columns
        A table of SDSS u, g and r magnitudes with ids or positions, and by role any of its columns that do not have a
        usual name, as in ``{"r": "MAG_R"}``.
    sdss
        Ask SDSS SkyServer for the photometry instead, by position.
    match
        "sky" or "id". "auto" matches on the sky if both tables have positions.
    radius_arcsec
        How far away a match on the sky may be.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.

    Returns
    -------
    A row for every galaxy, with NaN where a value is unknown, and the conventions behind the numbers.
    """
    _check_matching(match, radius_arcsec)
    check_photometry(photometry, photometry_columns, sdss, needed=True)
    if sdss and match == "id":
        raise FusionError("--sdss matches by position, so it does not take --match id.")
    with open_job(source, workdir, columns, catalogue=catalogue) as (folder, opened):
        table = read_photometry(
            query_sdss(opened, folder.cache) if photometry is None else photometry, photometry_columns
        )
        colours = match_colours(opened, table, match=match, radius_arcsec=radius_arcsec)
        settings = {"match": match, "radius_arcsec": radius_arcsec, "photometry_columns": photometry_columns}
        metadata = {
            "conventions": colours.conventions,
            "settings": settings,
            "catalogue_digest": catalogue_digest(opened),
        }
        write_parquet(colours.table, folder / layout.COLOURS_TABLE, metadata)
    return colours

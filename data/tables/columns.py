"""Find columns under their usual spellings, and read them as ids, text, numbers or positions."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import FusionError, examples

ID_NAMES = ("id", "galaxy_id", "objid", "object_id", "iauname", "asset_id", "source_id", "id_str", "name")
# A table may have several of these, or one that repeats, so a catalogue's file names make better ids.
ALL_ID_NAMES = (*ID_NAMES, "dr7objid", "dr8objid", "bestobjid", "specobjid", "subject_id", "targetid", "ls_id")
FILE_NAMES = ("file", "filename", "file_loc", "file_path", "path", "image", "image_path")
RA_NAMES = ("ra", "raj2000", "ra_deg", "ra_icrs", "right_ascension", "alpha_j2000")
DEC_NAMES = (
    *("dec", "dej2000", "decj2000", "dec_deg", "de_icrs", "dec_icrs", "declination", "delta_j2000", "de", "de_deg"),
)
# A column named z is a band as often as a redshift, so it is never taken for either.
REDSHIFT_NAMES = ("redshift", "z_spec", "spec_z", "zsp", "z_phot", "photo_z")
PXSCALE_NAMES = ("pxscale", "pixscale", "pixel_scale")
# What pandas and TOPCAT add to a name that both sides of a join have.
JOIN_SUFFIX = re.compile(r"_[xy1-9]$", re.IGNORECASE)
# Two catalogues' centres for one galaxy differ by up to about twice the seeing.
SAME_GALAXY_ARCSEC = 3.0
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "--", "-", "...", "<na>", "?", "\\n")
SENTINELS = (-99.0, -999.0, -9999.0)
UNIT = re.compile(r"\s*[(\[](.*)[)\]]\s*$")
# Brackets may say that a column is another quantity than its name, or the one that is wanted among several.
OTHER_QUANTITY = re.compile(r"^e$|\b(?:err|errors?|unc|uncertainty|sigma|std|flag|b?1950|fk4)\b", re.IGNORECASE)
USUAL_BRACKETS = re.compile(r"\b(?:deg|degrees?|h:?m:?s|d:?m:?s|j?2000|icrs|mag|spec|spectroscopic)\b", re.IGNORECASE)
DEGREES_IN = dict.fromkeys(("h", "hr", "hrs", "hour", "hours", "hourangle"), 15.0)
DEGREES_IN |= dict.fromkeys(("rad", "radian", "radians"), 180 / np.pi)
ARCSECONDS_IN = {"deg": 3600, "degree": 3600, "degrees": 3600, "arcmin": 60, "mas": 0.001}
SPREADSHEET_DIGITS = 15
# An SDSS objID, since DR8 and before. Its last 16 bits count the objects in a field, of which there are few thousand.
SDSS_OBJID, FIELD_OBJECTS = r"1237[6-9]\d{14}|58[78]\d{15}", 2**13
LONGEST_NAME = 200


def origin(table: pd.DataFrame) -> str:
    """Name the table in a message."""
    return table.attrs.get("path", "the table")


def plain(name: object) -> str:
    """Return a column's name without case, punctuation or the brackets at its end."""
    return _letters(UNIT.sub("", str(name)[:LONGEST_NAME]))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:LONGEST_NAME].lower())


def _brackets(name: object) -> str:
    found = UNIT.search(str(name)[:LONGEST_NAME])
    return found[1] if found else ""


def _spelled(table: pd.DataFrame, name: str) -> list[str]:
    """Return the column that is spelled most nearly so: a table may have both Gaia's Gmag and SDSS's gmag.

    There are several if they differ only by brackets that do not tell which is meant.
    """
    for form in (str, str.lower, _letters):
        if (wanted := form(name)) and (found := [each for each in table.columns if form(str(each)) == wanted]):
            return found[:1]
    if not (wanted := plain(name)):
        return []
    found = [each for each in table.columns if plain(each) == wanted and not OTHER_QUANTITY.search(_brackets(each))]
    return [each for each in found if USUAL_BRACKETS.search(_brackets(each))][:1] or found


def with_names(
    table: pd.DataFrame, names: Mapping[str, str] | None, roles: Iterable[str], option: str = "--column"
) -> pd.DataFrame:
    """Return the table with the columns that the user named for some ``roles``, which `find_column` then gives.

    The name "" says that the table has no such column. ``option`` is how a message says to name one.
    """
    roles, chosen = list(roles), {}
    for role, name in (names or {}).items():
        if role not in roles:
            raise FusionError(f"{option} cannot name {role!r}; it takes {', '.join(roles)}.")
        found = _spelled(table, name)
        chosen[role] = found[0] if len(found) == 1 else None
        if name and chosen[role] is None:
            raise FusionError(
                f"{origin(table)}: there is no column {name!r}, which {option} named for {role}; "
                f"the columns are {examples(table.columns, 12)}."
            )
    table = table.copy(deep=False)
    table.attrs = {**table.attrs, "named": named(table) | chosen, "options": dict.fromkeys(roles, option)}
    return table


def named(table: pd.DataFrame) -> dict[str, str | None]:
    """Return by role the columns that `with_names` chose."""
    return table.attrs.get("named", {})


def or_option(table: pd.DataFrame, role: str) -> str:
    """Return the clause of a message that says how to name the column for a role, if the user can."""
    option = table.attrs.get("options", {}).get(role)
    return f", or pick one with {option} {role}=NAME" if option else ""


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the first of ``names`` that the table has, whatever its case, punctuation or trailing unit.

    The first name is also the role, and a column that the user named for that role comes before all spellings.
    """
    names, chosen = list(names), named(table)
    if names and names[0] in chosen:
        return chosen[names[0]]
    # The ids may be the file names, but a column named for any other role has no second job.
    taken = {column for role, column in chosen.items() if role != "id"}
    for name in names:
        found = [column for column in _spelled(table, name) if column not in taken]
        if len(found) == 1:
            return found[0]
        # A single name is one try among the caller's several, so it may be passed over.
        if found and len(names) > 1:
            raise ambiguous(table, found, names[0])
    return None


def joined_columns(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the column that `find_column` gives, or else the versions that a join left, such as ra_x and ra_y."""
    if (column := find_column(table, names)) or names[0] in named(table):
        return [column] if column else []
    usual, suffixed = set(map(plain, names)), [each for each in table if JOIN_SUFFIX.search(str(each))]
    return [each for each in suffixed if plain(each[:-2]) in usual and each not in named(table).values()]


def ambiguous(table: pd.DataFrame, found: Iterable[str], role: str) -> FusionError:
    """Return the error for several columns that fit one role."""
    return FusionError(
        f"{origin(table)}: columns {examples(found)} could each be the {role}. "
        f"Rename those that are not{or_option(table, role)}."
    )


def bad_cell(table: pd.DataFrame, column: str, wrong: Any, cause: str) -> FusionError:
    """Return the error for the first cell of a column that is ``wrong``. ``cause`` follows its value."""
    row = int(np.argmax(wrong))
    return FusionError(f"{origin(table)}: column {column!r}, row {row + 1}: {str(table[column].iloc[row])!r} {cause}")


def require_column(table: pd.DataFrame, names: Iterable[str], purpose: str) -> str:
    """Return the first of ``names`` that the table has, or say which columns it does have."""
    names = list(names)
    column = find_column(table, names)
    if column is None:
        raise FusionError(
            f"{origin(table)}: no column for {purpose}. Name it {examples(names, 3)}{or_option(table, names[0])}; "
            f"the columns are {examples(table.columns, 12)}."
        )
    return column


def id_column(table: pd.DataFrame) -> str:
    """Return the column of ids. Among a survey's own, which are 0 where it has none, take one that never repeats."""
    if "id" in named(table) or find_column(table, ID_NAMES):
        return require_column(table, ID_NAMES, "ids")
    present = filter(None, (find_column(table, [name]) for name in ALL_ID_NAMES))
    return next((name for name in present if table[name].is_unique), None) or require_column(table, ALL_ID_NAMES, "ids")


def texts(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as text, with "" for blanks. Whole numbers lose the ``.0`` that a float column gave them."""
    values = table[column].astype("string").fillna("").str.strip("\0").str.strip().astype(str)
    return values.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def identifiers(table: pd.DataFrame, column: str, others: pd.Index | None = None) -> pd.Series:
    """Return a column of ids as exact text, refusing any that lost digits, alone or as against ``others``."""
    # Both marks keep a spreadsheet from rounding a number.
    ids, cells = texts(table, column).str.replace(r"""^(?:="(\d+)"|'(\d+))$""", r"\1\2", regex=True), table[column]
    # A float holds 15 digits for certain, so an exponent, or a point after more, shows that some may be lost.
    floated = r"\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+|\d{17,}[.,]0+"
    rounded = cells.astype("string").fillna("").str.strip().str.fullmatch(floated).to_numpy(bool)
    if pd.api.types.is_float_dtype(cells):
        exact_below = 2.0 ** (24 if cells.dtype.itemsize == 4 else 53)
        rounded = (cells.abs() >= exact_below).fillna(False).to_numpy(bool)
    if not rounded.any():
        rounded = _rounded_in_full(ids)
    if not rounded.any() and others is not None:
        rounded = ids.isin(_confused(ids, others.to_series())).to_numpy(bool)
    if rounded.any():
        raise FusionError(
            f"{origin(table)}: column {column!r} was rounded by a spreadsheet or stored as floats "
            f"(row {rounded.argmax() + 1} has {cells.iloc[rounded.argmax()]}), so ids cannot be matched.\n"
            f"Export the ids of each table again as text{or_option(table, 'id')}."
        )
    return ids


def _confused(*tables: pd.Series) -> list[str]:
    """If every long id of one table is a float's value, return the other table's ids that differ but round to one."""
    first, second = ({int(name) for name in ids[ids.str.fullmatch("[0-9]{16,20}")].tolist()} for ids in tables)
    for floats, exact in ((first, second), (second, first)):
        if all(float(name) == name for name in floats):
            pairs = [(name, near) for name in exact if (near := int(float(name))) != name and near in floats]
            if pairs:
                return [str(name) for pair in pairs for name in pair]
    return []


def rows_by_id(table: pd.DataFrame, candidates: Sequence[str], ids: pd.Index, content: pd.DataFrame) -> IntArray:
    """Return the table's row for each of ``ids``, or −1, by the column among ``candidates`` that has most of them.

    An id may stand twice if its rows of ``content`` agree.
    """
    column = max(candidates, key=lambda name: texts(table, name).isin(ids).sum())
    names = identifiers(table, column, ids)
    distinct = ~content.set_axis(range(len(table))).assign(id=names.to_numpy()).duplicated().to_numpy()
    kept = np.flatnonzero(distinct & names.isin(ids).to_numpy())
    index = pd.Index(names.iloc[kept])
    if index.has_duplicates:
        repeated = examples(index[index.duplicated()])
        raise FusionError(f"{origin(table)}: ids {repeated} stand twice, in rows that disagree. Keep one each.")
    return np.append(kept, -1)[index.get_indexer(ids)]


def _rounded_in_full(ids: pd.Series) -> NDArray[np.bool_]:
    """Return the long ids that have all their places but lost the last, if there are too many for chance."""
    long = ids[ids.str.fullmatch(rf"[1-9]\d{{{SPREADSHEET_DIGITS},}}").to_numpy(bool)]
    # A spreadsheet has zeros for the last digits. Eight are no accident, and each intact id asks for four more.
    tails = long.str[SPREADSHEET_DIGITS:]
    zeros = tails.str.strip("0") == ""
    if tails[zeros].str.len().sum() >= 8 + 4 * (~zeros).sum():
        return ids.isin(long[zeros]).to_numpy(bool)
    # Other surveys' ids end in zero bits by design, but a float holds only one SDSS objID in 128 or 256.
    sdss = long[long.str.fullmatch(SDSS_OBJID).to_numpy(bool)]
    values = sdss.to_numpy(object).astype(np.int64)
    floated = sdss[(values.astype(float).astype(np.int64) == values) & (values % 2**16 < FIELD_OBJECTS)]
    enough = floated.nunique() >= 4 + len(long) - len(floated)
    return ids.isin(floated).to_numpy(bool) & enough


def numbers(table: pd.DataFrame, column: str) -> FloatArray:
    """Return a column as floats: NaN for blanks, infinities and sentinels, and an error for words."""
    cells = table[column]
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype("string").fillna("").str.strip().str.replace("−", "-")
        # Beside decimal points, a comma may just as well mark thousands.
        if table.attrs.get("separator", ",") != "," and not cells.str.contains(r"\.\d").any():
            cells = cells.str.replace(r"^([+-]?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
        cells = cells.mask(cells.str.lower().isin(MISSING_WORDS))
        if (wrong := pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).any():
            advice = "Write it with a decimal point and no unit, or leave it empty."
            raise bad_cell(table, column, wrong, f"is not a number. {advice}")
    values = cells.astype("Float64").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values) & ~np.isin(values, SENTINELS), values, np.nan)


def _merged(table: pd.DataFrame, names: Sequence[str], read: Callable[[str], FloatArray], within: Any) -> FloatArray:
    """Return each row's first value among the `joined_columns`, which must agree ``within`` an amount; or else NaN."""
    merged, found = np.full(len(table), np.nan), joined_columns(table, names)
    for values in map(read, found):
        merged = np.where(np.isnan(merged), values, merged)
        if (np.abs((values - merged + 180) % 360 - 180) > within).any():
            raise ambiguous(table, found, names[0])
    return merged


def redshifts(table: pd.DataFrame) -> FloatArray:
    """Return the redshifts, or all NaN if the table has none."""
    return _merged(table, REDSHIFT_NAMES, lambda column: numbers(table, column), 0.001)


def pixel_scales(table: pd.DataFrame) -> FloatArray:
    """Return the arcseconds in a pixel, or all NaN if the table does not say."""

    def arcseconds(column: str) -> FloatArray:
        return numbers(table, column) * ARCSECONDS_IN.get(unit(table, column).split("/")[0].strip(), 1)

    return _merged(table, PXSCALE_NAMES, arcseconds, 0.001)


def positions(table: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Return RA and Dec in degrees, from decimal degrees or sexagesimal text. Both are NaN where either is unknown."""
    if bool(has_ra := joined_columns(table, RA_NAMES)) != bool(joined_columns(table, DEC_NAMES)):
        require_column(table, *((DEC_NAMES, "declination") if has_ra else (RA_NAMES, "right ascension")))
    within = SAME_GALAXY_ARCSEC / 3600
    dec = _merged(table, DEC_NAMES, lambda column: _angles(table, column, "deg", 90), within)
    ra = _merged(
        table, RA_NAMES, lambda column: _angles(table, column, "hourangle", 360), within / np.cos(np.radians(dec))
    )
    at_origin = (ra == 0) & (dec == 0)
    # Many rows at exactly (0, 0) are placeholders, which would otherwise be taken for one galaxy.
    known = np.isfinite(ra) & np.isfinite(dec) & ~(at_origin & (at_origin.sum() > 2))
    return np.where(known, ra % 360, np.nan), np.where(known, dec, np.nan)


def unit(table: pd.DataFrame, column: str) -> str:
    """Return the unit that the file records for a column, or that its name ends in."""
    return table.attrs.get("units", {}).get(column, _brackets(column)).strip().lower()


def _angles(table: pd.DataFrame, column: str, sexagesimal_unit: str, limit: float) -> FloatArray:
    scale = DEGREES_IN.get(unit(table, column), 1)
    if pd.api.types.is_numeric_dtype(table[column]):
        values = numbers(table, column) * scale
    else:
        cells = table[column].astype("string").fillna("").str.strip().str.replace("−", "-")
        sexagesimal = cells.str.match(r"[+-]?\s?\d+[:hd°ʰ ]\s*\d").to_numpy(bool)
        decimal = cells.mask(sexagesimal, "").str.removesuffix("°").to_frame()
        decimal.attrs = table.attrs
        values = numbers(decimal, column) * scale
        in_degrees = "deg" in unit(table, column) + plain(column) and sexagesimal_unit != "deg"
        if in_degrees and (unmarked := sexagesimal & ~cells.str.contains("[hd°ʰ]").to_numpy(bool)).any():
            advice = "Write decimal degrees, or take the unit out of the header if these are hours."
            raise bad_cell(table, column, unmarked, f"looks like hours, and the header says degrees. {advice}")
        values[sexagesimal] = [_sexagesimal(cell, sexagesimal_unit) for cell in cells[sexagesimal]]
        if (wrong := sexagesimal & np.isnan(values)).any():
            form = "hours" if sexagesimal_unit == "hourangle" else "degrees"
            raise bad_cell(table, column, wrong, f"is not {form}:minutes:seconds.")
    if (outside := np.abs(values) > limit).any():
        raise bad_cell(table, column, outside, f"is beyond ±{limit}°.")
    return values


def _sexagesimal(text: str, unit: str) -> float:
    from astropy.coordinates import Angle
    from astropy.utils.exceptions import AstropyWarning

    try:
        # Astropy warns of the 60 seconds that rounding leaves, and carries them.
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            return float(Angle(text.replace(",", "."), unit=unit).deg)
    except ValueError:
        return np.nan

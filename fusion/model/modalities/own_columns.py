"""Any columns of numbers from the source's own catalogue, which ``--inputs`` names."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.compute.progress import note
from fusion.data.errors import FusionError, examples
from fusion.data.sources.source import Source
from fusion.data.storage.stores import digest
from fusion.data.storage.workdir import Workdir
from fusion.data.tables import columns
from fusion.data.tables.carrying import typed
from fusion.data.tables.labels import label_column
from fusion.model.modalities.registry import About, BranchSettings, Modality, Options, Plane, Plot, RunStep, register

INPUTS = "inputs"
OTHER_POSITIONS = ("glon", "glat", "gal_l", "gal_b", "elon", "elat", "sglon", "sglat", "sgl", "sgb", "healpix")
# What catalogues write for "unknown", beside `columns.SENTINELS`. Any could be a value, so it is one unless far out.
MARKERS = (
    *(9.9, 9.99, 9.999, 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999),
    *(32767, 32768, 2**31, 1e10, 1e20, 1e30, 1e38, 1e99, float(np.finfo(np.float32).max)),
)
# A column beyond this power of ten, as a luminosity in erg/s is, is divided by its own, for the net's 32-bit floats.
LARGEST_EXPONENT = 20
# So many new values, most of them far from the training values, cannot be the same quantity in the same unit.
FEWEST_JUDGED = 5
NO_TEXT = "An input cannot be text: code each category as a column of 0 and 1."
PLANES_IN_FIGURE, MOST_PLOTTED = 3, 12


def chosen(inputs: Iterable[str] | None) -> dict[str, list[str]]:
    """Return the ``inputs`` option as the columns of this modality."""
    names = inputs.split(",") if isinstance(inputs, str) else inputs or ()
    return {INPUTS: list(dict.fromkeys(name.strip() for name in names if name.strip()))}


@register
class OwnColumns(Modality):
    name, place = INPUTS, 30
    columns = ()
    # A probe that read them too would lean on them, and do worse than without them where they are missing.
    branch = BranchSettings((64, 32), ranked=True)
    optional = True
    shown = ("columns",)

    def update(self, step: RunStep, folder: Workdir, source: Source, options: Options) -> object:
        found = self.read(folder, source, options.inputs)
        return found and found[1]["digest"]

    def renew(self, step: RunStep, folder: Workdir, source: Source, options: Options, trained: About) -> str:
        theirs = trained["columns"]
        if lacking := [name for name in theirs if columns.find_column(source.catalogue, [name]) is None]:
            return f"the source has no column {examples(lacking)}"
        if empty := [
            name for name, values in self.for_new(source, options, trained, None).items() if values.nunique() < 2
        ]:
            return f"the column {examples(empty)} is empty or constant"
        found = self.read(folder, source, list(theirs))
        for name, about in (found[1]["columns"] if found else {}).items():
            if any(about[key] != theirs[name][key] for key in ("unit", "divided_by")):
                return f"the column {name!r} is not in the model's unit, {_title(name, theirs[name])}"
        return ""

    def is_stale(self, about: About, source: Source) -> bool:
        return False

    def read(self, folder: Workdir, source: Source, names: Sequence[str]) -> tuple[pd.DataFrame, About] | None:
        if not names:
            return None
        table, described = {}, {}
        for name in names:
            column = find_own(source, name, "which --inputs names")
            _require_fair(source, column)
            values = own_values(source, column)
            if len(known := np.unique(values[np.isfinite(values)])) < 2:
                raise FusionError(
                    f"{source.path}: column {column!r} has {'one value only' if len(known) else 'no values'}, so it "
                    "can tell the net nothing. Leave it out of --inputs."
                )
            exponent = round(np.log10(np.abs(known).max()))
            scale = 10.0**exponent if abs(exponent) > LARGEST_EXPONENT else None
            described[name] = {"unit": _unit(source, column), "low": known[0], "high": known[-1], "divided_by": scale}
            table[name] = values / (scale or 1)
        frame = pd.DataFrame(table, source.table.index).sort_index()
        content = hashlib.sha256(frame.to_numpy().tobytes()).hexdigest()
        return frame, {"columns": described, "digest": digest(described, list(frame), list(frame.index), content)}

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        described = trained["columns"] if trained else {}
        return pd.DataFrame(
            {name: _as_trained(source, name, described[name]) for name in described}, source.table.index
        )

    def plots(self, table: pd.DataFrame, about: About) -> Iterator[Plot]:
        planes = [Plane((name, _title(name, each))) for name, each in about["columns"].items()][:MOST_PLOTTED]
        for number, some in enumerate(batched(planes, PLANES_IN_FIGURE, strict=False), start=1):
            yield Plot(f"inputs-{number}", "Your own columns that the net reads, by label.", some)


def _title(name: str, about: About) -> str:
    unit = about["unit"] if about["unit"] and about["unit"] not in name else ""
    unit = f"{about['divided_by']:.0e} {unit}".strip() if about["divided_by"] else unit
    return f"{name} ({unit})" if unit else name


def find_own(source: Source, name: str, wanted_by: str, advice: str = "") -> str:
    """Return the catalogue's column that a user means by a name."""
    catalogue = source.catalogue
    spelled = name if name in catalogue else None
    if (column := columns.named(catalogue).get(name) or spelled or columns.find_column(catalogue, [name])) is None:
        raise FusionError(
            f"{source.path}: there is no column {name!r}, {wanted_by}; the columns are "
            f"{examples(catalogue.columns, 12)}.{advice}"
        )
    return column


def _unit(source: Source, column: str) -> str | None:
    """Return a column's unit as it is written, since Mpc is not mpc."""
    in_name = columns.UNIT.search(column[: columns.LONGEST_NAME])
    return source.catalogue.attrs.get("units", {}).get(column) or (in_name[1].strip() if in_name else None)


def own_values(source: Source, column: str, if_text: str = NO_TEXT) -> FloatArray:
    """Return a column's numbers, with NaN for any of `MARKERS` that lies far from the others."""
    values = _numbers(source, column, if_text)
    plain = values[np.isfinite(values) & ~_marked(values)]
    if len(np.unique(plain)) < 2:
        return values
    return np.where(_marked(values) & _far(values, float(plain.min()), float(plain.max())), np.nan, values)


def _numbers(source: Source, column: str, if_text: str = NO_TEXT) -> FloatArray:
    if (cells := typed(source.catalogue, column)).dtype.kind in "biuf":
        return columns.numbers(cells.to_frame(column), column)
    try:
        return columns.numbers(source.catalogue.assign(**{column: cells}), column)
    except FusionError as error:
        raise FusionError(f"{error} {if_text}") from None


def _require_fair(source: Source, column: str) -> None:
    """Refuse the label, and what says which galaxy a row is or where: a net that learns from those learns no shape."""
    catalogue, spelled = source.catalogue, columns.plain(columns.JOIN_SUFFIX.sub("", column))
    named = [role for role, name in columns.named(catalogue).items() if name == column]

    def among(*names: str) -> bool:
        return bool({spelled, columns.plain(column)} & set(map(columns.plain, names)))

    def equals(other: Any) -> bool:
        values, theirs = (
            pd.to_numeric(pd.Series(each).astype(str), errors="coerce").to_numpy(float)
            for each in (catalogue[column], other)
        )
        both = np.isfinite(values) & np.isfinite(theirs)
        return bool(both.sum() >= FEWEST_JUDGED and np.allclose(values[both], theirs[both], rtol=0, atol=1e-4))

    if column == label_column(catalogue):
        what = "is the label, which is what the net must predict"
    elif "id" in named or among(*columns.ALL_ID_NAMES) or equals(source.table.index):
        what = "holds ids, which say nothing of a galaxy but can follow the order in which classes were collected"
    elif among(*columns.RA_NAMES, *columns.DEC_NAMES, *OTHER_POSITIONS) or any(
        role in named or equals(source.table[role]) for role in ("ra", "dec")
    ):
        what = "holds positions, which say nothing of a galaxy's shape but can tell where a class was collected"
    else:
        return
    raise FusionError(f"{source.path}: column {column!r} {what}. Leave it out of --inputs.")


def _marked(values: FloatArray) -> BoolArray:
    return np.logical_or.reduce([np.abs(np.abs(values) - marker) <= 2e-7 * marker for marker in MARKERS])


def _far(values: FloatArray, low: float, high: float) -> BoolArray:
    """Mark the values that lie beyond a range by more than its width."""
    return (values < 2 * low - high) | (values > 2 * high - low)


def _as_trained(source: Source, name: str, trained: About) -> FloatArray:
    """Return a new catalogue's column in the unit of the one that a model was trained on."""
    advice = " Add it, with empty cells where it is unknown. For images without a catalogue, give --catalogue TABLE."
    column, low, high = find_own(source, name, "which the model reads", advice), trained["low"], trained["high"]
    values, unit, where = _numbers(source, column), _unit(source, column), f"{source.path}: column {column!r}"
    converted = values
    if column != name:
        note(f"{where} is read as the model's input {name!r}.")
    if unit and trained["unit"] and unit != trained["unit"]:
        converted = _converted(values, unit, trained["unit"], where)
    elif unit != trained["unit"]:
        theirs = repr(trained["unit"]) if trained["unit"] else "none"
        note(
            f"{where} has {f'the unit {unit!r}' if unit else 'no unit'} and the model's had {theirs}. It is read as is."
        )
    values = np.where(_marked(values) & _far(converted, low, high), np.nan, converted)
    known, usual = values[np.isfinite(values)], f"the model's training values, {low:.4g} to {high:.4g}"
    if not len(known):
        note(f"{where} has no values, so the model goes without it.")
    elif len(known) >= FEWEST_JUDGED and _far(known, low, high).mean() > 0.5:
        raise FusionError(
            f"{where} has a median of {np.median(known):.4g}, and most of it lies far from {usual}. If it is in "
            "another unit, convert it. If these galaxies are that different, empty the column to go without it."
        )
    elif (outside := (known < low) | (known > high)).mean() > 0.5:
        note(f"{where} has {outside.sum():,} of {len(known):,} values outside {usual}. They count as the nearer end.")
    return (values / (trained["divided_by"] or 1)).clip(-1e30, 1e30)


def _converted(values: FloatArray, unit: str, wanted: str, where: str) -> FloatArray:
    from astropy import units

    try:
        with np.errstate(all="ignore"):
            converted = units.Unit(unit).to(units.Unit(wanted), values)
    except ValueError, TypeError:
        raise FusionError(
            f"{where} is in {unit!r}, which cannot be converted to the model's {wanted!r}. Give it in that unit."
        ) from None
    note(f"{where} is converted from {unit} to the model's {wanted}.")
    return np.where(np.isfinite(converted), converted, np.nan)

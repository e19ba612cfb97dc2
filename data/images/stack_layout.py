"""Tell which of a file's named arrays are its images, its labels and its other columns."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.errors import FusionError, examples
from fusion.data.images.arrays import plane_axis
from fusion.data.images.container import Listing
from fusion.data.images.fits_bands import known_band, usual_case
from fusion.data.images.rows import Row, Stack
from fusion.data.limits import MIN_SIDE, check_size, check_table
from fusion.data.tables import columns
from fusion.data.tables.labels import LABEL_NAMES, PARTS, SPELLINGS

IMAGE_NAMES = (
    *("images", "image", "image_array", "image_flux", "imgs", "img", "x"),
    *("pixels", "cutouts", "stamps", "pixel_values", "galaxies", "data"),
)
# The first of these that a file has is its label, whatever else it has. Among the rest, a table's rule holds.
SURE_LABEL_NAMES = ("ans", "label", "labels")
LAST_LABEL_NAMES = ("y", "target", "targets", "classes", "arr_1")
CLASS_NAMES = ("class_names", "label_names", "classes", "list_classes")
BAND_NAMES = ("bands", "filters", "band_names")
USUAL_COLUMNS = (
    columns.ALL_ID_NAMES,
    columns.RA_NAMES,
    columns.DEC_NAMES,
    columns.REDSHIFT_NAMES,
    columns.PXSCALE_NAMES,
)
# Anything with a shape and a dtype, whose values are read by [()].
type Arrays = Mapping[str, Any]


def list_arrays(
    path: Path, arrays: Arrays, named: Iterable[str], make_stack: Callable[[str], Stack], notes: Arrays | None = None
) -> Listing:
    """List the galaxies of a file of ``arrays``. ``notes`` are its attributes, which may name classes and bands.

    Sets that are stored apart, such as x_train and x_test, are joined.
    """
    named = [name for name in named if name]
    sets: dict[str, dict[str, str]] = {}
    for key in arrays:
        part, rest = _set_and_rest(key)
        sets.setdefault(part, {})[rest] = key
    sets = {part: keys for part, keys in sets.items() if any(len(arrays[key].shape) > 2 for key in keys.values())}
    if not sets or "" in sets:
        sets = {"": {key: key for key in arrays}}
    listings: dict[str, Listing] = {}
    for part, keys in sets.items():
        own = {rest: arrays[key] for rest, key in keys.items()}
        name = _image_name(path, own, named)
        about = {**arrays, **own, **(notes or {})}
        shape, kind = own[name].shape, own.pop(name).dtype
        table = _table(path, own, named, shape[0]).assign(**dict.fromkeys({name} & set(named), ""))
        table, classes = with_labels(table, _words(about, CLASS_NAMES, shape[0]))
        planes = _planes(f"{path}: {keys[name]!r}", shape, counted=not table.empty)
        stack = make_stack(keys[name])
        stack = replace(stack, bands=_bands(stack, _words(about, BAND_NAMES, shape[0]), planes, kind))
        earlier = sum(len(listing.table) for listing in listings.values())
        listings[part] = Listing(table, [Row(path, stack, row, earlier) for row in range(shape[0])], classes)
    return listings[""] if "" in listings else joined(path, listings)


def _set_and_rest(key: str) -> tuple[str, str]:
    """Divide a name such as x_train or train/images into its set, or "", and the rest."""
    words = [word for word in re.split(r"[\W_]+", key) if word.lower() != "set"]
    found = next((word for word in words if word.lower() in (*PARTS, *SPELLINGS)), "")
    return (found.lower(), "_".join(word for word in words if word != found)) if found else ("", key)


def first_of(keys: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the key that is spelled like the first of ``names`` to have one."""
    heading = pd.DataFrame(columns=list(keys))
    return next(filter(None, (columns.find_column(heading, [name]) for name in names)), None)


def _image_name(path: Path, arrays: Arrays, named: Sequence[str]) -> str:
    stacks = [key for key, array in arrays.items() if len(array.shape) in (3, 4) and array.dtype.kind in "iuf"]
    if name := first_of(stacks, (*named, *IMAGE_NAMES)) or (stacks[0] if len(stacks) == 1 else None):
        return name
    if stacks:
        raise FusionError(f"{path}: {examples(stacks)} could each be the images. Pick one with --column file=NAME.")
    shapes = examples((f"{key} {array.shape}" for key, array in arrays.items()), 8) or "nothing"
    raise FusionError(f"{path}: needs a dataset 'images' shaped (galaxies, height, width, 3); it has {shapes}.")


def _planes(where: str, shape: tuple[int, ...], counted: bool) -> int:
    """Return how many planes an image has. Unless the galaxies are ``counted`` by a column, they may come last."""
    advice = "Store it as (galaxies, height, width, planes), or (galaxies, height, width) for one plane."
    if not shape[0]:
        raise FusionError(f"{where} holds no images.")
    axis, sides = plane_axis(shape[1:]) if len(shape) == 4 else None, list(shape[1:])
    planes = 1 if axis is None else sides.pop(axis)
    if len(sides) != 2 or (len(shape) == 3 and shape[-1] < MIN_SIDE):
        raise FusionError(f"{where} is shaped {shape}, and its axis of bands or colours cannot be told. {advice}")
    if len(shape) == 3 and shape[0] == shape[1] != shape[2] and not counted:
        raise FusionError(f"{where} is shaped {shape}, so its first or its last axis may count the galaxies. {advice}")
    check_size(where, sides[0], sides[1], planes)
    return planes


def _bands(stack: Stack, names: tuple[str, ...], planes: int, kind: np.dtype[Any]) -> tuple[str, ...]:
    """Return the bands of linear flux, or () for what `from_array` can tell by itself."""
    path = stack.path
    if len(names) == 1 and planes > 1:
        names = tuple(re.findall(r"[^\s,;]+" if re.search(r"[\s,;]", names[0]) else ".", names[0]))
    if names and kind != np.uint8 and "".join(names) != "RGB" and not (planes == 3 and _has_256_levels(stack)):
        if len(names) != planes:
            raise FusionError(f"{path}: it names the bands {examples(names)}, but its images have {planes} planes.")
        return usual_case([known_band(name) or name for name in names])
    if planes not in (1, 3) and kind.kind != "f":
        raise FusionError(
            f"{path}: its images have {planes} planes of integers, which are neither grey nor RGB. "
            "Keep the three colours, or store flux as floats."
        )
    return ()


def _has_256_levels(stack: Stack) -> bool:
    """Tell display colours that were turned into floats, and only say which bands they were made from."""
    first = stack.load(range(1))[0]
    if not isinstance(first, np.ndarray) or not 0 <= first.min() < first.max() <= 255:
        return False
    levels = first.astype(float) * (255 if first.max() <= 1 else 1)
    return bool(np.abs(levels - np.rint(levels)).max() < 0.1)


def _words(about: Arrays, names: Sequence[str], count: int) -> tuple[str, ...]:
    """Return a list of names that a file holds for all of its galaxies."""
    for key in filter(None, (first_of(about, [name]) for name in names)):
        # An array 'classes' with a value for each galaxy holds labels.
        if key.lower() != "classes" or np.shape(about[key])[:1] != (count,):
            return tuple(map(str, _values(np.asarray(about[key])).ravel()))
    return ()


def _values(array: Any) -> NDArray[Any]:
    """Read an array as pandas takes it: text as text, and in this machine's byte order, which FITS's is not."""
    values = np.asarray(array[()])
    if values.dtype.kind in "SO":
        return np.vectorize(lambda cell: cell.decode() if isinstance(cell, bytes) else str(cell), [object])(values)
    return values.astype(values.dtype.newbyteorder("="))


def _table(path: Path, arrays: Arrays, named: Sequence[str], count: int) -> pd.DataFrame:
    """Read the arrays that have a value for each galaxy. One with a role must have."""
    heading = pd.DataFrame(columns=list(arrays))
    label = first_of(arrays, (*SURE_LABEL_NAMES, *LABEL_NAMES))
    needed = {label, *(columns.find_column(heading, names) for names in (*USUAL_COLUMNS, *([name] for name in named)))}
    label = label or first_of(arrays, LAST_LABEL_NAMES)
    check_table(path, count, len(arrays))
    found = {}
    for key, array in arrays.items():
        fits = array.shape in ((count,), (count, 1)) or (key == label and len(array.shape) == 2)
        if fits and array.shape[0] == count and array.dtype.kind in "biufSUO":
            check_table(path, size_bytes=int(np.prod(array.shape)) * array.dtype.itemsize)
            try:
                values = _values(array)
            except UnicodeDecodeError:
                if key in needed:
                    raise
                continue
            found[key] = values.ravel() if values.size == count else one_hot_codes(values, f"{path}: {key!r}")
        elif key in needed or (key == label and key.lower() != "classes"):
            raise FusionError(
                f"{path}: {key!r} has shape {array.shape}, for {count} images. "
                "Store one value for each image, with the galaxies on the first axis, or rename it."
            )
    table = pd.DataFrame(found, index=range(count))
    table.attrs["path"] = str(path)
    return table


def one_hot_codes(values: NDArray[Any], where: str) -> NDArray[Any]:
    """Return the place of each row's 1, or NaN for a row of zeros."""
    if not np.isin(values, (0, 1)).all() or (values.sum(axis=1) > 1).any():
        raise FusionError(
            f"{where} has {values.shape[1]} values a galaxy, and is not one-hot. Store one class for each galaxy."
        )
    return np.where(values.any(axis=1), values.argmax(axis=1), np.nan)


def label_name(table: pd.DataFrame) -> str | None:
    """Return the column of labels. One of `LAST_LABEL_NAMES` must look like classes: y may be a position."""
    if label := first_of(table, (*SURE_LABEL_NAMES, *LABEL_NAMES)):
        return label
    if (label := first_of(table, LAST_LABEL_NAMES)) is None or (label.lower() == "y" and first_of(table, ["x"])):
        return None
    values = table[label].dropna()
    fractional = values.dtype.kind == "f" and (values % 1 != 0).any()
    return None if fractional or values.nunique() > max(10, len(values) / 2) else label


def with_labels(table: pd.DataFrame, names: Sequence[str]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Mark the column of labels, and put the classes' ``names`` for its numbers if they fit. Return those too."""
    if (label := label_name(table)) is None:
        return table, ()
    if not first_of(table, LABEL_NAMES) or first_of(table, SURE_LABEL_NAMES):
        table.attrs["named"] = {**columns.named(table), "label": label}
    codes = table[label].astype(float) if pd.api.types.is_numeric_dtype(table[label]) else None
    # A negative number or NaN marks a galaxy without a class.
    if not names or codes is None or not (codes.isin(range(len(names))) | ~(codes >= 0)).all():
        return table, ()
    table[label] = codes.map(dict(enumerate(names))).fillna("")
    return table, tuple(names)


def joined(path: Path, listings: Mapping[str, Listing]) -> Listing:
    """Put listings end to end. Galaxies without ids are known by their listing's name and their row, as train/0."""
    tables = []
    roles = {role: column for each in listings.values() for role, column in columns.named(each.table).items()}
    for name, listing in listings.items():
        # Nullable integers keep long ids whole beside the gaps where a listing lacks their column.
        whole = {
            key: "UInt64" if kind == np.uint64 else "Int64"
            for key, kind in listing.table.dtypes.items()
            if kind.kind in "iu"
        }
        table = listing.table.astype(whole)
        table = table.rename(columns={own: roles[role] for role, own in columns.named(listing.table).items()})
        if not columns.find_column(table, columns.ALL_ID_NAMES):
            table["id"] = [f"{name}/{row}" for row in range(len(table))]
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    table.attrs = {"path": str(path), "named": roles}
    orders = [listing.classes for listing in listings.values()]
    label = roles.get("label") or first_of(table, LABEL_NAMES)
    numbered = (each[label] for each in tables if label in each and each[label].dtype.kind in "iuf")
    if any(orders) and any((codes >= 0).any() for codes in numbered):
        raise FusionError(f"{path}: some of its galaxies' classes have names, and others only numbers. Name them all.")
    classes = tuple(dict.fromkeys(name for order in orders for name in order))
    return Listing(table, [row for listing in listings.values() for row in listing.containers], classes)

"""Divide galaxies into train, val and test, or into folds. A split is a Series of part names indexed by id."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import FusionError, examples, require_choice
from fusion.data.tables.labels import PARTS

PROTOCOLS = ("stratified", "permutation")
HELD_OUT_SHARE = 0.15
# The fewest galaxies of a class that always leave one each for val and test.
SMALLEST_CLASS = 7
# Numbers are split, and audited, as if so many ranges of them were classes.
VALUE_BINS = 4


@dataclass(frozen=True)
class SplitSettings:
    """How to split. With ``grouping``, rows that are the same galaxy stay in one set."""

    protocol: str = "stratified"
    seed: int = 42
    grouping: bool = True

    def __post_init__(self) -> None:
        require_choice("protocol", self.protocol, PROTOCOLS)


def class_codes(labels: pd.Series, classes: tuple[str, ...]) -> IntArray:
    """Return each label's place in ``classes``, or −1."""
    return pd.Index(classes, dtype=object).get_indexer(labels)


def value_bins(values: FloatArray, least: int = 1) -> IntArray:
    """Number up to `VALUE_BINS` ranges that hold about equally many values, and ``least`` or more, from the lowest.

    Equal values share a range, and NaN counts as the lowest.
    """
    _, places, counts = np.unique(np.where(np.isnan(values), -np.inf, values), return_inverse=True, return_counts=True)
    below, cuts = np.cumsum(counts), [0]
    bins = int(np.clip(len(values) // (2 * least), 2, VALUE_BINS))
    for share in np.arange(1, bins) / bins:
        allowed = below[(below >= cuts[-1] + least) & (below <= len(values) - least)]
        if len(allowed) and cuts[-1] < share * len(values):
            cuts.append(allowed[np.abs(allowed - share * len(values)).argmin()])
    return np.searchsorted(cuts[1:], below)[places]


def _leaders(groups: IntArray) -> tuple[IntArray, IntArray]:
    """Return the first row of each group, in row order, and each row's place among those."""
    members = pd.factorize(groups)[0]
    return np.unique(members, return_index=True)[1], members


def require_class_sizes(codes: IntArray, groups: IntArray, classes: tuple[str, ...], least: int, where: object) -> None:
    """Refuse labels with fewer than two classes, or a class with fewer than ``least`` distinct galaxies."""
    if len(classes) < 2:
        raise FusionError(
            f"{where}: {'there is only one class' if classes else 'no galaxy has a label'}. "
            "Give the catalogue a 'label' column, or put each class in a subfolder. "
            "To predict votes or a number, give --votes TABLE or --target COLUMN."
        )
    counts = np.bincount(codes[_leaders(groups)[0]], minlength=len(classes))
    small = [f"{name!r} has {count}" for name, count in zip(classes, counts, strict=True) if count < least]
    if small:
        raise FusionError(
            f"{where}: too few galaxies to split: class {', '.join(small[:8])}. Each class needs {least} or more "
            "distinct, usable galaxies; add some, merge it with another class, or leave its labels empty."
        )


def require_parts(parts: pd.Series, labels: pd.Series, where: object) -> None:
    """Refuse a split of the usable galaxies that lacks a part, or holds out a class that it does not train on."""
    for part in PARTS:
        if (parts == part).sum() < 2:
            raise FusionError(f"{where}: the {part} part has fewer than 2 galaxies with a label and a usable image.")
    trained = set(labels[parts.index[parts == "train"]])
    if len(trained) < 2:
        raise FusionError(f"{where}: the training set has only the class {examples(trained)}.")
    if untrained := set(labels[parts.index]) - trained:
        raise FusionError(f"{where}: the training set has no usable galaxy of class {examples(sorted(untrained))}.")


def assign_parts(codes: IntArray, groups: IntArray, settings: SplitSettings) -> IntArray:
    """Return each row's place in `PARTS`, 70/15/15 over groups. With a group a row, these are the published splits."""
    leaders, members = _leaders(groups)
    count = len(leaders)
    if settings.protocol == "permutation":
        held_out = int(HELD_OUT_SHARE * count)
        order = np.random.default_rng(settings.seed).permutation(count)
        _, val, test = np.split(order, [count - 2 * held_out, count - held_out])
    else:
        from sklearn.model_selection import train_test_split

        strata = codes[leaders]
        _, rest = train_test_split(np.arange(count), test_size=0.30, stratify=strata, random_state=settings.seed)
        val, test = train_test_split(rest, test_size=0.50, stratify=strata[rest], random_state=settings.seed)
    parts = np.zeros(count, int)
    parts[val], parts[test] = 1, 2
    return parts[members]


def extend_parts(known: IntArray, codes: IntArray, groups: IntArray, seed: int) -> IntArray:
    """Return each row's place in `PARTS`, keeping those ``known`` and dealing the rest, which are −1.

    New groups fill each class's val and test parts up to their shares. A group known in two parts takes the earlier.
    """
    leaders, members = _leaders(groups)
    parts = np.full(len(leaders), len(PARTS))
    np.minimum.at(parts, members[known >= 0], known[known >= 0])
    shuffled = np.random.default_rng(seed).permutation(len(leaders))
    for code in np.unique(codes):
        of_class = shuffled[codes[leaders[shuffled]] == code]
        new = of_class[parts[of_class] == len(PARTS)]
        parts[new] = 0
        for part in (2, 1):
            lacking = max(0, round(HELD_OUT_SHARE * len(of_class)) - int((parts[of_class] == part).sum()))
            parts[new[:lacking]], new = part, new[lacking:]
    return parts[members]


def assign_folds(codes: IntArray, groups: IntArray, folds: int, seed: int) -> IntArray:
    """Return each row's fold. Groups stay whole, and each class is dealt evenly round the folds."""
    leaders, members = _leaders(groups)
    shuffled = np.random.default_rng(seed).permutation(len(leaders))
    order = shuffled[np.argsort(codes[leaders][shuffled], kind="stable")]
    dealt = np.empty(len(leaders), int)
    dealt[order] = np.arange(len(leaders)) % folds
    return dealt[members]


def calibration_share(codes: IntArray, groups: IntArray) -> BoolArray:
    """Mark the half of a validation set that is kept from model selection, so that it can calibrate."""
    return assign_folds(codes, groups, 2, seed=0) == 1


def leak_free(split: pd.Series, groups: pd.Series, labels: pd.Series, latest: pd.Series) -> pd.Series:
    """Return the nearest split with duplicates on one side and no galaxy in a part after its ``latest`` allowed one.

    Galaxies that must leave test or val are replaced, class by class, with others that may be there.
    """
    place = {part: index for index, part in enumerate(PARTS)}
    rows = pd.DataFrame({"part": split.map(place), "group": groups[split.index], "label": labels[split.index]})
    limit = latest.map(place).astype(int).groupby(groups[latest.index].to_numpy()).min()
    whole = rows.groupby("group").agg(part=("part", "min"), label=("label", "first"), size=("part", "size"))
    whole["limit"] = limit.reindex(whole.index, fill_value=2)
    whole["part"] = np.minimum(whole["part"], whole["limit"])
    whole = whole.sample(frac=1, random_state=0)
    for part in (2, 1):
        for label, wanted in rows.loc[rows["part"] == part, "label"].value_counts().items():
            of_class = whole[whole["label"] == label]
            lacking = wanted - of_class.loc[of_class["part"] == part, "size"].sum()
            spare = of_class[(of_class["part"] < part) & (of_class["limit"] >= part)]
            whole.loc[spare.index[spare["size"].cumsum() <= lacking], "part"] = part
    return rows["group"].map(whole["part"]).map(dict(enumerate(PARTS))).rename("split")

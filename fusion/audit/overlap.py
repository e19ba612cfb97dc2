"""Galaxies in more than one of the training, validation and test sets: by id, as duplicates, or as neighbours."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.audit.findings import Finding, severity
from fusion.data import sky
from fusion.data.copies.matching import directions
from fusion.data.splits.assignment import leak_free
from fusion.data.splits.files import write_split
from fusion.data.splits.sample import Sample
from fusion.data.storage import layout
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.labels import PARTS

# Half the side of a Galaxy10 cutout, for sources that do not give their field of view.
USUAL_HALF_FIELD_ARCSEC = 256 * 0.262 / 2


def _members(split: pd.Series, part: str) -> pd.Index:
    return split.index[split == part]


def overlap_counts(first: pd.Series, second: pd.Series) -> dict[str, dict[str, int]]:
    """Count the ids that each part of one split shares with each part of another."""
    return {a: {b: len(_members(first, a).intersection(_members(second, b))) for b in PARTS} for a in PARTS}


def repeated_ids(split: pd.Series, name: str) -> list[Finding]:
    """Find ids that one split puts in two parts."""
    shared = {pair: _members(split, pair[0]).intersection(_members(split, pair[1])) for pair in combinations(PARTS, 2)}
    return [
        Finding("same_id", "leak", tuple(ids), f"{len(ids):,} ids are in both {a} and {b} of the {name} split")
        for (a, b), ids in shared.items()
        if len(ids)
    ]


def _sides(sample: Sample, split: pd.Series) -> tuple[dict[str, str], set[int]]:
    """Return each id's part, and the groups whose members are in more than one."""
    parts = split.groupby(sample.groups[split.index].to_numpy()).nunique()
    return split.to_dict(), set(parts.index[parts > 1])


def duplicate_findings(sample: Sample, splits: Mapping[str, pd.Series]) -> list[Finding]:
    """Report every pair of duplicates: a leak if the first of the named splits parts them, and otherwise a warning.

    The first is the split that is scored. Where another's duplicates reach its test set, `seen_in_test` finds them.
    """
    sides = {name: _sides(sample, split) for name, split in splits.items()}
    labels, groups = sample.roster["label"].to_dict(), sample.groups.to_dict()
    findings, conflicts = [], {}
    for a, b, kind, separation in sample.duplicates[["first", "second", "kind", "separation_arcsec"]].to_numpy():
        # Two rows can also be parted through a duplicate of both that the split leaves out.
        crossed = {
            name: f"{part.get(a, 'outside')} and {part.get(b, 'outside')} of the {name} split"
            for name, (part, parted) in sides.items()
            if groups[a] in parted and part.get(a) != part.get(b)
        }
        where = f"in {'; '.join(crossed.values())}" if crossed else "listed twice, but not in different sets"
        apart = f", {separation:.1f}″ apart" if np.isfinite(separation) else ""
        findings.append(Finding(kind, severity(next(iter(splits)) in crossed), (a, b), f"one galaxy {where}{apart}"))
        # Two sets of votes on one galaxy always differ a little, and may fall either side of a range's end.
        if sample.values is None and labels[a] and labels[b] and labels[a] != labels[b]:
            conflicts[a, b] = Finding(
                "conflicting_labels", "warning", (a, b), f"labelled {labels[a]!r} and {labels[b]!r}"
            )
    return findings + list(conflicts.values())


def crossing_duplicates(sample: Sample, split: pd.Series) -> list[Finding]:
    """Report the duplicates that a split parts."""
    return [finding for finding in duplicate_findings(sample, {"fusion": split}) if finding.severity == "leak"]


def seen_in_test(seen: pd.DataFrame, split: pd.Series) -> list[Finding]:
    """Report the test galaxies that are among the ``seen``: in a group if by id, and otherwise pair by pair."""
    exposed = seen[seen.index.isin(_members(split, "test"))]
    by_id = exposed[exposed["kind"] == "same_id"]
    findings = [
        Finding("same_id", "leak", tuple(rows.index), f"{len(rows):,} test galaxies {role} the backbone")
        for role, rows in by_id.groupby("role", sort=False)
    ]
    for row in exposed.drop(by_id.index).itertuples():
        detail = f"the first {row.role} the backbone; the second is in test"
        findings.append(Finding(row.kind, "leak", (row.recorded_as, row.Index), detail, not row.through_duplicate))
    return findings


def neighbours(sample: Sample, split: pd.Series) -> list[Finding]:
    """Report different galaxies so close that one's cutout shows the other."""
    roster = sample.roster
    side = np.minimum(roster["height"], roster["width"]).fillna(256)
    half_field = (side * roster["pxscale"].where(roster["pxscale"] > 0) / 2).clip(upper=600)
    reach = half_field.fillna(half_field.median() if half_field.notna().any() else USUAL_HALF_FIELD_ARCSEC).to_numpy()
    vectors, groups, part = directions(roster), sample.groups.to_numpy(), split.to_dict()
    first, second = sky.pairs_within(vectors, None, reach.max()).T
    separations = sky.separation_arcsec(vectors[first], vectors[second])
    close = (separations <= np.maximum(reach[first], reach[second])) & (groups[first] != groups[second])
    return [
        Finding("neighbours", "warning", (a, b), f"{separation:.0f}″ apart, in {part[a]} and {part[b]}")
        for a, b, separation in zip(
            roster.index[first[close]], roster.index[second[close]], separations[close], strict=True
        )
        if a in part and b in part
    ]


def write_leak_free(folder: Workdir, sample: Sample, split: pd.Series, seen: pd.DataFrame) -> tuple[Path, pd.Series]:
    """Write the nearest split that keeps duplicates together and the ``seen`` galaxies out of test."""
    earliest = split.iloc[np.argsort(split.map(PARTS.index).to_numpy(), kind="stable")]
    earliest = earliest[~earliest.index.duplicated()].reindex(split.index.unique())
    latest = seen["role"].map({"trained": "train", "selected": "val", "calibrated": "val"})
    mended = leak_free(earliest, sample.groups, sample.roster["label"], latest)
    write_split(mended, folder / layout.LEAK_FREE_SPLIT)
    return folder / layout.LEAK_FREE_SPLIT, mended

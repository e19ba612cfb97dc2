"""A source with its duplicates worked out, and the split that every step of a job shares."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray
from fusion.data.compute.progress import note
from fusion.data.copies.matching import duplicate_groups, find_duplicates, load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, examples
from fusion.data.sources.binding import AnySource, Catalogue, Columns, open_job, require_free
from fusion.data.sources.joining import open_described
from fusion.data.sources.labelled import with_labels
from fusion.data.sources.source import Source
from fusion.data.splits.assignment import (
    SMALLEST_CLASS,
    SplitSettings,
    assign_parts,
    class_codes,
    extend_parts,
    require_class_sizes,
)
from fusion.data.splits.files import read_split, read_written_split, write_split
from fusion.data.storage import layout
from fusion.data.storage.atomic import pending, together
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import digest, read_json, write_json
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.labels import PARTS

KEY_LETTERS = 16
# So many random galaxies leave two each for validation and test.
FEWEST_RANDOM = 12


@dataclass(frozen=True)
class Sample:
    """The ``roster`` of a source, its pairs of ``duplicates``, and a ``groups`` number for each distinct galaxy.

    Where numbers are to be predicted, ``values`` has them by id, and the labels are ranges of its first column.
    """

    source: Source
    roster: pd.DataFrame
    duplicates: pd.DataFrame
    groups: pd.Series
    values: pd.DataFrame | None = None

    @classmethod
    def of(cls, source: Source, cache: Path | None) -> Sample:
        """Fingerprint a source's images, if it has any, and match its galaxies with each other."""
        roster = load_roster(source, cache)
        duplicates = find_duplicates(roster, cache=cache)
        return cls(source, roster, duplicates, duplicate_groups(roster, duplicates))

    @classmethod
    def ungrouped(cls, source: Source) -> Sample:
        """Take every row for a galaxy of its own, reading no image."""
        roster = load_roster(source, None, read=False)
        return cls(source, roster, find_duplicates(roster.iloc[:0]), pd.Series(np.arange(len(roster)), roster.index))

    def picked(self, ids: pd.Index) -> BoolArray:
        """Mark the galaxies that were chosen for their looks, and their duplicates. They only ever train."""
        return self.groups[ids].isin(self.groups[list(self.source.picked)]).to_numpy()

    def require_learnable(self, ids: pd.Index, least: int = SMALLEST_CLASS) -> None:
        """Refuse labelled galaxies that cannot be split. In a search for a rare class, that may be of any size."""
        source, labels = self.source, self.roster.loc[ids, "label"]
        classes = tuple(name for name in source.classes if name in set(labels))
        if source.given and len(classes) == 1:
            raise FusionError(f"every label is {classes[0]!r}. Label some other galaxies too, in `fusion explore`.")
        codes, groups = class_codes(labels, classes), self.groups[ids].to_numpy()
        require_class_sizes(codes, groups, classes, 0 if source.given else least, source.path)
        if source.given and (drawn := len(set(groups[~self.picked(ids)]))) < (needed := max(FEWEST_RANDOM, least)):
            raise FusionError(
                f"only {drawn} of the {len(ids):,} labelled galaxies were drawn at random, and it takes {needed} to "
                "calibrate and score a model. Label more of those that `fusion explore` offers: one in four is random."
            )

    def split(self, settings: SplitSettings, earlier: pd.Series | None = None) -> pd.Series:
        """Split the labelled galaxies, or by permutation all if none has a label. Those split ``earlier`` stay put."""
        table = self.source.table
        rows = table[table["label"] != ""] if self.source.classes else table
        groups = self.groups[rows.index].to_numpy() if settings.grouping else np.arange(len(rows))
        codes = class_codes(rows["label"], self.source.classes)
        if settings.protocol == "stratified" and not self.source.given:
            require_class_sizes(codes, groups, self.source.classes, SMALLEST_CLASS, self.source.path)
        if self.source.given:
            self.require_learnable(rows.index)
            drawn, parts = ~self.picked(rows.index), np.zeros(len(rows), int)
            known = (
                np.full(len(rows), -1) if earlier is None else pd.Index(PARTS).get_indexer(earlier.reindex(rows.index))
            )
            parts[drawn] = extend_parts(known[drawn], codes[drawn], groups[drawn], settings.seed)
        elif earlier is None:
            parts = assign_parts(codes, groups, settings)
        else:
            parts = extend_parts(pd.Index(PARTS).get_indexer(earlier.reindex(rows.index)), codes, groups, settings.seed)
        return pd.Series(np.array(PARTS)[parts], rows.index, name="split")

    def seen_by(self, provenance: Provenance, cache: Path | None) -> pd.DataFrame:
        """Return the galaxies that are in a record, with their duplicates."""
        return self.with_duplicates(provenance.recognise(self.roster, self.source.path, cache))

    def with_duplicates(self, seen: pd.DataFrame) -> pd.DataFrame:
        """Add to a table of recognised galaxies their duplicates, which were seen too, marked ``through_duplicate``."""
        seen = seen.assign(through_duplicate=False)
        leaders = seen.set_axis(self.groups[seen.index].to_numpy()).assign(
            recorded_as=seen.index, through_duplicate=True
        )
        others = self.groups[self.groups.isin(leaders.index)].drop(seen.index)
        added = leaders[~leaders.index.duplicated()].loc[others].set_axis(others.index)
        kinds = {
            name: kind for a, b, kind in self.duplicates[["first", "second", "kind"]].to_numpy() for name in (a, b)
        }
        return pd.concat([seen, added.assign(kind=[kinds[name] for name in added.index])]) if len(added) else seen

    def images(self, ids: pd.Index) -> pd.Series:
        """Return for some galaxies enough of their images' keys to know them again by, or "" where there is none."""
        keys = self.source.image_keys()
        return pd.Series([keys.get(name, "")[:KEY_LETTERS] for name in ids], ids)

    def digest(self) -> str:
        """Return a hash of everything that a split depends on."""
        return digest(self.source.table_digest("label", "ra", "dec"), self.source.image_digest)


@dataclass(frozen=True)
class ChosenSplit:
    """A split, with the ``settings`` that made it, or None if it is the user's own.

    If it was ``extended`` to a changed source, the settings alone no longer give it.
    """

    parts: pd.Series
    settings: SplitSettings | None
    extended: bool = False

    @property
    def about(self) -> dict[str, Any]:
        """How the split was made, for a model's record."""
        made = asdict(self.settings) if self.settings else {"protocol": "the user's own"}
        return made | ({"extended": True} if self.extended else {})

    def store(self, workdir: Workdir, sample: Sample) -> None:
        """Make this the work folder's split. One that no seed gives again, as the user's own, is never overwritten."""
        before = _split_record(workdir) if (workdir / layout.SPLIT).exists() else {}
        users, dropped = before is None, bool(before and before["extended"] and not self.extended)
        if users and read_split(workdir / layout.SPLIT).equals(self.parts):
            return
        with together():
            if users or dropped:
                workdir.set_aside("split", layout.SPLIT)
            write_split(self.parts, workdir / layout.SPLIT)
            record = {
                "settings": self.settings and asdict(self.settings),
                "extended": self.extended,
                "sample": sample.digest(),
                "images": sample.images(self.parts.index).tolist(),
                "file": file_digest(pending(workdir / layout.SPLIT)),
            }
            write_json(record, workdir / layout.SPLIT_RECORD)


def _split_record(workdir: Workdir) -> dict[str, Any] | None:
    """Return how ``split.csv`` was made, or None if the user wrote or edited it."""
    record = read_json(workdir / layout.SPLIT_RECORD) if (workdir / layout.SPLIT_RECORD).exists() else None
    return record if record and record["file"] == file_digest(workdir / layout.SPLIT) else None


def _carried(earlier: pd.Series, then: list[str], now: pd.Series) -> pd.Series:
    """Return the earlier parts under today's ids, given their images ``then`` and ``now``, and NaN for new galaxies.

    A part follows its image, as ids may be row numbers. It stays with its id if that image is gone.
    """
    present, rows = set(now) - {""}, list(zip(earlier.index, then, earlier, strict=True))
    by_both = {(name, image if image in present else None): part for name, image, part in rows}
    by_image = {image: part for _, image, part in rows if image}
    parts = [
        by_both.get((name, image)) or by_image.get(image) or by_both.get((name, None)) for name, image in now.items()
    ]
    return pd.Series(parts, now.index, object)


def _extended(sample: Sample, earlier: pd.Series, settings: SplitSettings, images: list[str] | None) -> ChosenSplit:
    """Carry a split over to a changed source, unless that leaves a class out of a part that needs it."""
    fresh = sample.split(settings)
    # Without the images, a renumbered source cannot be told.
    if images is not None:
        carried = _carried(earlier, images, sample.images(fresh.index))
        kept, labels = sample.split(settings, carried), sample.roster.loc[fresh.index, "label"]
        needing = PARTS if settings.protocol == "stratified" else PARTS[:1]
        if all(set(labels[fresh == part]) <= set(labels[kept == part]) for part in needing):
            note(f"The source has changed. Galaxies keep their parts, and {carried.isna().sum():,} join them.")
            return ChosenSplit(kept, settings, not kept.equals(fresh))
    note("The source has changed and the earlier split no longer serves. Scores are on a new one, of other galaxies.")
    return ChosenSplit(fresh, settings)


def choose_split(workdir: Workdir, sample: Sample, file: str | Path | None, protocol: str | None) -> ChosenSplit:
    """Return the split in ``file``; or else the work folder's, unless it follows another protocol; or a new one.

    A split that was made here is extended once the source has changed, so that scores before and after compare.
    """
    settings = SplitSettings(protocol or "stratified")
    if file is None and (workdir / layout.SPLIT).exists():
        record = _split_record(workdir)
        if record and record["settings"]:
            stored = SplitSettings(**record["settings"])
            settings = replace(stored, protocol=protocol or stored.protocol)
            if settings == stored:
                earlier = read_written_split(workdir / layout.SPLIT)
                if record["sample"] == sample.digest():
                    return ChosenSplit(earlier, stored, record["extended"])
                return _extended(sample, earlier, stored, record["images"])
        elif record is None or protocol is None:
            file = workdir / layout.SPLIT
            note(f"Using your own split in {file}.")
    if file is None:
        return ChosenSplit(sample.split(settings), settings)
    parts = read_split(file, sample.roster.index)
    if parts.index.has_duplicates:
        raise FusionError(f"{file}: {examples(parts.index[parts.index.duplicated()])} stand in more than one part.")
    if len(held := parts.index[sample.picked(parts.index) & (parts != "train")]):
        raise FusionError(
            f"{file}: {examples(held)} were not drawn at random in `fusion explore`, so they cannot score or select a "
            "model. Put them in the training set."
        )
    return ChosenSplit(parts, None)


def make_split(
    source: AnySource,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    protocol: str = "stratified",
    seed: int = 42,
    grouping: bool = True,
    out: str | Path | None = None,
    catalogue: Catalogue = None,
    columns: Columns = None,
) -> pd.Series:
    """Divide the galaxies 70/15/15 into training, validation and test sets, and write ``split.csv``.

    Parameters
    ----------
    source, workdir
        The galaxies, as a catalogue, a folder of cutouts or anything else that `open_source` takes, and the work
        folder.
    protocol
        "stratified" divides each class, and "permutation" the whole sample at once.
    seed
        The same seed gives the same split.
    grouping
        Keep rows that are the same galaxy in one set. Without it no image is read.
    out
        Write this table instead, and leave the work folder alone.
    catalogue
        If the source is images in memory, a table with a row for each. The source may also be a table of files.
    columns
        By role, the source's columns that do not have a usual name, as in ``{"redshift": "z"}``.

    Returns
    -------
    "train", "val" or "test" for each id.
    """
    settings = SplitSettings(protocol, seed, grouping)
    if out is not None:
        opened = open_described(Workdir(Path(workdir)), source, catalogue, columns)
        out = require_free(Workdir(Path(workdir)), out, opened.path)
        parts = (Sample.of(opened, None) if grouping else Sample.ungrouped(opened)).split(settings)
        write_split(parts, out)
        return parts
    with open_job(source, workdir, columns, catalogue=catalogue) as (folder, opened):
        opened = with_labels(folder.path, opened)
        sample = Sample.of(opened, folder.cache) if grouping else Sample.ungrouped(opened)
        chosen = ChosenSplit(sample.split(settings), settings)
        chosen.store(folder, sample)
    return chosen.parts

"""What is audited: a work folder, or anyone's two splits."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from fusion.data import sky
from fusion.data.copies.matching import SAME_GALAXY_ARCSEC, directions, load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError
from fusion.data.sources.folders import named_files
from fusion.data.sources.source import FILE_NAMES, Source, source_from_table
from fusion.data.splits.files import read_split
from fusion.data.splits.sample import Sample
from fusion.data.storage import layout
from fusion.data.storage.workdir import Workdir
from fusion.data.tables import columns
from fusion.data.tables.labels import label_column, read_labels
from fusion.data.tables.reading import read_table
from fusion.features.backbones.backbone import GALAXIES
from fusion.model.job import Job
from fusion.model.saved import MODEL_RECORD, SavedModel

ROLE_OF_PART = {"train": "trained", "val": "selected"}
# A few blank cutouts are usual. More galaxies than this that cannot be compared leave the verdict open.
UNCHECKED_SHARE = 0.02


@dataclass(frozen=True)
class Case:
    """The evidence for an audit.

    ``split`` is the fusion split, and ``sides`` names every division that duplicates must not cross. ``seen`` has the
    galaxies that shaped the backbone, whose ``provenance`` is kept with any doubt about this sample; ``fitted`` has
    the ids that scalers and calibration were fitted on.
    ``known`` marks by id the values that are not missing, and ``given`` has the user's own inputs. A work folder's case
    is its ``own``, and is ``marked`` if its model was trained with leakage allowed.
    """

    subject: str
    sample: Sample
    split: pd.Series
    sides: dict[str, pd.Series]
    seen: pd.DataFrame
    provenance: Provenance
    known: pd.DataFrame
    fitted: dict[str, pd.Index] = field(default_factory=dict)
    finetune_split: pd.Series | None = None
    own: bool = False
    marked: bool = False
    given: dict[str, pd.Series] = field(default_factory=dict)


def workdir_case(folder: Workdir) -> Case:
    """Gather a work folder's split or folds, its backbone's galaxies and what its model was fitted on."""
    model = SavedModel.open(folder / layout.MODEL) if (folder / layout.MODEL / MODEL_RECORD).exists() else None
    job = Job.of_model(folder, model) if model else Job.load(folder)
    sample, fitted = job.sample, {}
    if model and model.record["folds"]:
        galaxies = model.galaxies()
        split, sides = galaxies["part"], {"cross-validation": "fold " + galaxies["fold"].astype(str)}
    else:
        split = read_split(folder.require(layout.SPLIT, "train --stratified"), sample.roster.index)
        sides = {"fusion": split}
        if model:
            galaxies = model.galaxies()
            uses = {"net": "trained", "scaler": "trained", "selection": "selected", "calibration": "calibrated"}
            fitted = {name: galaxies.index[galaxies[role]] for name, role in uses.items()}
    provenance, record = job.provenance, folder / layout.BACKBONE / GALAXIES
    if not (model or job.features) and record.exists():
        provenance = Provenance.read(record)
    doubt = provenance.doubt_about(sample.roster, sample.source.path, split.index[split == "test"])
    provenance = replace(provenance, doubt=doubt)
    seen, marked = sample.seen_by(provenance, folder.cache), model is not None and model.record["leakage"] == "leak"
    subject = f"the work folder {folder.path}"
    return Case(subject, sample, split, sides, seen, provenance, job.known, fitted, None, True, marked, job.given)


def splits_case(
    finetune_split: Path | None,
    fusion_split: Path | None,
    source: Source | None,
    finetune_source: Source | None,
    cache: Path,
) -> Case:
    """Gather two splits. With a source of its own and no split, a side is all train or all test."""
    if fusion_split is None and not (source and finetune_source):
        raise FusionError(
            "give --fusion-split FILE too, or --source and --finetune-source to compare two whole sources."
        )
    if finetune_source and not source:
        raise FusionError("--finetune-source needs --source, which holds the galaxies of the fusion split.")
    if source:
        opened, other = source, finetune_source or source
    else:
        opened, other = _sources_of_splits([path for path in (fusion_split, finetune_split) if path])
    sample = Sample.of(opened, cache)

    def read(path: Path | None, of: Source, lone_part: str) -> pd.Series:
        if path is None:
            return pd.Series(lone_part, of.table.index)
        return read_split(path, of.table.index if source else None, lone_part)

    split = read(fusion_split, opened, "test")
    sides, provenance, doubt = {"fusion": split}, Provenance(), ""
    seen = sample.seen_by(provenance, None)
    earlier = read(finetune_split, other, "train") if finetune_split or finetune_source else None
    if earlier is not None and other.path.samefile(opened.path):
        sides["fine-tuning"] = earlier
        roles = pd.concat([pd.Series(role, earlier.index[earlier == part]) for part, role in ROLE_OF_PART.items()])
        roles = roles[~roles.index.duplicated()]
        seen = sample.with_duplicates(pd.DataFrame({"role": roles, "recorded_as": roles.index, "kind": "same_id"}))
        if not (
            source or _named_alike(earlier, split) or _comparable(*(sample.roster.loc[s.index] for s in sides.values()))
        ):
            doubt = "the two splits name their galaxies in different ways; give --source to relate them"
        elif not (source or earlier.index.isin(split.index).any()):
            # Two lists of image files with no galaxy in common need not be of one survey.
            first, second = (sample.roster.loc[each.index.unique()] for each in (earlier, split))
            if all(each["height"].notna().any() for each in (first, second)):
                doubt = (
                    Provenance().adding(first, "trained", Path(str(finetune_split))).doubt_about(second, opened.path)
                )
    elif earlier is not None:
        roster = load_roster(other, cache)
        for part, role in ROLE_OF_PART.items():
            provenance = provenance.adding(roster.loc[earlier.index[earlier == part]], role, other.path)
        doubt = provenance.doubt_about(sample.roster, opened.path, split.index[split == "test"])
        seen, earlier = sample.seen_by(provenance, cache), None
    unchecked = (sample.roster["failure"] != "") & sample.roster["ra"].isna()
    if unchecked.mean() > UNCHECKED_SHARE:
        doubt = f"{unchecked.sum():,} galaxies have no position and an image that cannot be read"
    provenance = Provenance(provenance.galaxies, doubt)
    subject = " against ".join(
        str(name) for name in (fusion_split or source, finetune_split or finetune_source) if name
    )
    known = opened.table[["ra", "redshift", "pxscale"]].notna()
    return Case(subject, sample, split, sides, seen, provenance, known, finetune_split=earlier)


def _comparable(*rosters: pd.DataFrame) -> bool:
    return all(each["ra"].notna().any() for each in rosters) or all(
        each["fingerprint"].map(len).any() for each in rosters
    )


def _named_alike(first: pd.Series, second: pd.Series) -> bool:
    """Tell whether two splits' ids can be compared: they share one, or are both numbers or both names."""
    numbered = [split.index.str.isdecimal().all() for split in (first, second)]
    return first.index.isin(second.index).any() or numbered[0] == numbered[1]


def _described(path: Path) -> pd.DataFrame:
    """Return what a split file says itself: ids, and any positions, labels and image files."""
    if path.suffix.lower() in (".npy", ".npz"):
        return pd.DataFrame({"id": read_split(path, lone_part="test").index})
    table = read_table(path)
    ra, dec = columns.positions(table)
    ids = columns.identifiers(table, columns.id_column(table))
    found = pd.DataFrame({"id": ids, "ra": ra, "dec": dec})
    if label := label_column(table):
        found["label"] = read_labels(table, label)
    if file := columns.find_column(table, FILE_NAMES):
        found["file"] = [str(each.resolve()) if each else "" for each in named_files(table, file, path.parent)]
    return found


def _sources_of_splits(files: list[Path]) -> tuple[Source, Source]:
    """Make the first and last split's sources. They are one, unless an id means a different galaxy in each."""
    tables = [_described(path) for path in files]

    def source(table: pd.DataFrame, path: Path) -> Source:
        table = table.groupby("id", sort=False).first().reset_index()
        table.attrs["path"] = str(path)
        return source_from_table(table, path.absolute(), path.parent)

    first, last = (
        table.drop_duplicates("id").set_index("id").reindex(columns=["ra", "dec", "file"])
        for table in (tables[0], tables[-1])
    )
    first, last = first.align(last, join="inner", axis=0)
    moved = sky.separation_arcsec(directions(first), directions(last)) > SAME_GALAXY_ARCSEC
    if moved.any() or ((first["file"] != last["file"]) & first["file"].notna() & last["file"].notna()).any():
        return source(tables[0], files[0]), source(tables[-1], files[-1])
    joined = source(pd.concat(tables), files[0])
    return joined, joined

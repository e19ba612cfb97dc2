"""What earlier steps left in a work folder, joined by id and checked against the source as it is now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, require_choice
from fusion.data.photometry import colours_are_stale
from fusion.data.sources.binding import bound_source
from fusion.data.splits.assignment import class_codes
from fusion.data.splits.sample import Sample
from fusion.data.storage import layout
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import read_parquet
from fusion.data.storage.workdir import Workdir
from fusion.features.store import Features
from fusion.model.inputs import TABLE_COLUMNS, Columns, difference, table_inputs
from fusion.model.looks import MEASURES, looks
from fusion.model.rows import MODALITIES, Inputs, Picked, Rows, Stored, drawn
from fusion.model.saved import SavedModel

STEPS = {
    "image": (layout.FEATURES, "extract-features SOURCE"),
    "morphometry": (layout.MORPHOMETRY_TABLE, "morphometry SOURCE"),
    "colours": (layout.COLOURS_TABLE, "colours SOURCE --photometry TABLE"),
}


@dataclass(frozen=True)
class Job:
    """``tables`` holds any morphometry and colours, by id; ``about`` says how each modality was made.

    ``columns`` names those that the net reads of each table.
    """

    folder: Workdir
    sample: Sample
    features: Features | None
    tables: dict[str, pd.DataFrame]
    about: dict[str, dict[str, Any]]
    columns: Columns = field(default_factory=TABLE_COLUMNS.copy)

    @classmethod
    def load(cls, folder: Workdir, modalities: Iterable[str] = MODALITIES) -> Job:
        """Read those of the named modalities that the folder has, refusing any that is out of date."""
        source = bound_source(folder)
        features, tables, about = None, {}, {}
        for name in modalities:
            require_choice("a modality", name, MODALITIES)
            file, command = STEPS[name]
            if not (folder / file).exists():
                continue
            if name == "image":
                features = Features.read(folder / file)
                about[name] = features.about
            else:
                table, metadata = read_parquet(folder / file)
                tables[name], about[name] = table.set_index("id"), {**metadata, "digest": file_digest(folder / file)}
            made = about[name]
            if colours_are_stale(made, source) if name == "colours" else made["image_digest"] != source.image_digest:
                raise FusionError(
                    f"{source.path} has changed since {folder / file} was made. Run `fusion {command}` again."
                )
        return cls(folder, Sample.of(source, folder.cache), features, tables, about)

    @classmethod
    def for_training(cls, folder: Workdir, modalities: Iterable[str] | None) -> Job:
        """Read the named modalities, which must all be there, or else the image features and any tables."""
        named = None if modalities is None else list(modalities)
        if named == []:
            raise FusionError(f"name at least one modality of {', '.join(MODALITIES)}.")
        for name in named or ["image"]:
            require_choice("a modality", name, MODALITIES)
            folder.require(*STEPS[name])
        return cls.load(folder, [name for name in MODALITIES if named is None or name in named])

    @classmethod
    def of_model(cls, folder: Workdir, model: SavedModel) -> Job:
        """Read the inputs that a model was trained on, refusing them if they have changed."""
        job = replace(cls.load(folder, model.record["modalities"]), columns=model.columns)
        then, now = model.record["input_digests"], job.digests
        if changed := [name for name in then if now.get(name) != then[name]]:
            name, remedy = changed[0], "Run `fusion train` again."
            if name == "sample":
                raise FusionError(
                    f"the labels, positions or images of {job.sample.source.path} are not those that {model.folder} "
                    f"was trained on. {remedy}"
                )
            raise FusionError(
                f"the values in {folder / STEPS[name][0]} are not those that {model.folder} was trained on: "
                f"{difference(model.record['inputs'][name], job.about.get(name))}. {remedy}"
            )
        return job

    def without(self, name: str) -> Job:
        """Return this job with one modality left out."""
        tables, about = (
            {key: value for key, value in each.items() if key != name} for each in (self.tables, self.about)
        )
        return replace(self, features=None if name == "image" else self.features, tables=tables, about=about)

    @property
    def provenance(self) -> Provenance:
        """The galaxies behind the features."""
        return self.features.provenance if self.features else Provenance()

    @cached_property
    def seen(self) -> pd.DataFrame:
        """The galaxies of this source that shaped the backbone, with their duplicates."""
        return self.sample.seen_by(self.provenance, self.folder.cache)

    @property
    def known(self) -> pd.DataFrame:
        """By id, which of the values that the net reads from tables are not missing."""
        masks = [table[self.columns[name]].notna() for name, table in self.tables.items()]
        if not masks:
            return pd.DataFrame(index=self.sample.roster.index)
        return pd.concat([mask.reindex(self.sample.roster.index, fill_value=False) for mask in masks], axis=1)

    @cached_property
    def usable(self) -> pd.Index:
        """The ids that have a label, and an embedding if images are used, in order of id."""
        labelled = self.sample.roster.index[self.sample.roster["label"] != ""]
        return (labelled.intersection(self.features.ids) if self.features else labelled).sort_values()

    def stored(self, ids: pd.Index) -> Stored:
        """Return the values of every loaded modality for some galaxies, without copying their embeddings."""
        stored: dict[str, FloatArray | Picked] = {}
        if self.features:
            stored["image"] = Picked(self.features.embeddings, self.features.ids.get_indexer(ids))
        return stored | {name: table_inputs(table, self.columns[name], ids) for name, table in self.tables.items()}

    def inputs(self, ids: pd.Index) -> Inputs:
        """Return the `stored` values as arrays."""
        return {name: np.asarray(values) for name, values in self.stored(ids).items()}

    def rows(self, ids: pd.Index, classes: tuple[str, ...], most_looks: int | None = None) -> Rows:
        """Return some labelled galaxies. Only a draw of ``most_looks`` have looks, if that is given."""
        roster, seen = self.sample.roster, np.full((len(ids), len(MEASURES)), np.nan)
        looked = drawn(len(ids), len(ids) if most_looks is None else most_looks)
        seen[looked] = looks(roster.loc[ids[looked]])
        codes = class_codes(roster.loc[ids, "label"], classes)
        return Rows(self.stored(ids), codes, pd.factorize(self.sample.groups[ids])[0], seen)

    @cached_property
    def digests(self) -> dict[str, str]:
        """A hash of the labels and images, and one of each modality."""
        return {"sample": self.sample.digest(), **{name: about["digest"] for name, about in self.about.items()}}

    def made(self, digests: Mapping[str, str]) -> bool:
        """Tell whether a result with these `digests` came from this job's inputs, as far as it has loaded them."""
        return all(self.digests.get(name, value) == value for name, value in digests.items())

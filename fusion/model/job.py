"""What earlier steps left in a work folder, joined by id and checked against the source as it is now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.compute.progress import note
from fusion.data.copies.provenance import Provenance
from fusion.data.errors import FusionError, examples, require_choice
from fusion.data.sources.binding import bound_source
from fusion.data.sources.labelled import with_labels
from fusion.data.splits.sample import Sample
from fusion.data.storage import layout
from fusion.data.storage.workdir import Workdir
from fusion.features.store import Features
from fusion.model.inputs import Columns, difference, table_inputs
from fusion.model.looks import MEASURES, looks
from fusion.model.modalities.own_columns import INPUTS, chosen
from fusion.model.modalities.registry import IMAGE, About, modalities, stale
from fusion.model.rows import Inputs, Picked, Rows, Stored, drawn
from fusion.model.saved import SavedModel
from fusion.model.truths import Truths, Wanted

if TYPE_CHECKING:
    from fusion.model.target import Target

EXTRACT = "extract-features SOURCE"


@dataclass(frozen=True)
class Job:
    """``tables`` holds by id each modality but the image, and ``columns`` names those that the net reads of it.

    ``about`` says how each modality was made. With ``truths``, those are learned in the place of the labels.
    If a model is adapted, ``inherited`` has the galaxies that shaped the old one.
    """

    folder: Workdir
    sample: Sample
    features: Features | None
    tables: dict[str, pd.DataFrame]
    about: dict[str, About]
    columns: Columns
    truths: Truths | None = None
    inherited: Provenance | None = None

    @classmethod
    def load(
        cls,
        folder: Workdir,
        names: Iterable[str] | None = None,
        columns: Columns | None = None,
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> Job:
        """Read those modalities, of all or of the named ones, that the folder has. One that is stale is refused.

        ``columns`` has by modality any that are read in the place of its usual ones. ``labels`` stand for those
        that have been given in the folder.
        """
        source, known = with_labels(folder.path, bound_source(folder), labels), modalities()
        names = [IMAGE, *(name for name in known if known[name].usual)] if names is None else list(names)
        features, tables, read = None, {}, {}
        about: dict[str, About] = {}
        if IMAGE in names and (path := folder / layout.FEATURES).exists():
            features = Features.read(path)
            about[IMAGE] = features.about
            if features.about["image_digest"] != source.image_digest:
                raise stale(source, path, EXTRACT)
        for name, modality in known.items():
            wanted = list((columns or {}).get(name, modality.columns))
            if name in names and (found := modality.read(folder, source, wanted)):
                (tables[name], about[name]), read[name] = found, wanted
        return cls(folder, Sample.of(source, folder.cache), features, tables, about, read)

    @classmethod
    def for_training(
        cls, folder: Workdir, names: Iterable[str] | None = None, inputs: Iterable[str] | None = None
    ) -> Job:
        """Read the named modalities, which must all be there, or else the image features and any tables.

        ``inputs`` names any columns of the source's catalogue to read too.
        """
        names, known, columns = None if names is None else list(names), modalities(), chosen(inputs)
        if names == []:
            raise FusionError(f"name at least one modality of {', '.join([IMAGE, *known])}.")
        for name in names or [IMAGE]:
            require_choice("a modality", name, (IMAGE, *known))
            if name == IMAGE:
                folder.require(layout.FEATURES, EXTRACT)
            elif known[name].store:
                folder.require(known[name].store, known[name].command)
            elif not columns.get(name, known[name].columns):
                raise FusionError(f"the modality {name!r} has no columns. Name some of the catalogue's with --inputs.")
        return cls.load(folder, names and [*names, INPUTS], columns)

    @classmethod
    def of_model(cls, folder: Workdir, model: SavedModel) -> Job:
        """Read the inputs that a model was trained on, refusing them if they have changed."""
        if not model.calibrated:
            raise FusionError(
                f"{model.folder} was adapted with no labels, so there is nothing to score or audit. Label some "
                "galaxies at random, and run `fusion adapt` again."
            )
        # Labelling may have gone on since.
        job = cls.load(folder, model.record["modalities"], model.columns, model.record.get("given_labels", {}))
        job = replace(job, inherited=model.inherited())
        job = job.learning(Wanted.by_model(model.folder, model.record))
        then, now = model.record["input_digests"], job.digests
        if changed := [name for name in then if now.get(name) != then[name]]:
            name, remedy = changed[0], f"Run `fusion {'adapt' if job.inherited else 'train'}` again."
            if "truth" in changed and job.truths:
                where = job.truths.wanted.votes or job.sample.source.path
                raise FusionError(f"the values in {where} are not those that {model.folder} was trained on. {remedy}")
            if name == "sample":
                raise FusionError(
                    f"the labels, positions or images of {job.sample.source.path} are not those that {model.folder} "
                    f"was trained on. {remedy}"
                )
            if not (store := layout.FEATURES if name == IMAGE else modalities()[name].store):
                raise FusionError(
                    f"the values of {examples(model.columns[name])} in {job.sample.source.path} are not those that "
                    f"{model.folder} was trained on. Run `fusion run` again, or `fusion train` with --inputs."
                )
            raise FusionError(
                f"the values in {folder / store} are not those that {model.folder} was trained on: "
                f"{difference(model.record['inputs'][name], job.about.get(name))}. {remedy}"
            )
        return job

    def learning(self, wanted: Wanted) -> Job:
        """Return this job with any votes or values that are wanted. Ranges of them then stand for its labels."""
        if (truths := wanted.read(self.sample.source)) is None:
            return self
        source, columns = truths.labelled(self.sample.source), dict(self.columns)
        truths.require_apart(source, list(self.given))
        for name in columns if truths.is_redshift(source) else ():
            if derived := [column for column in columns[name] if column in modalities()[name].from_redshift]:
                note(f"The net does not read {examples(derived)}, which is computed from the redshift.")
                columns[name] = [column for column in columns[name] if column not in derived]
        roster = self.sample.roster.assign(label=source.table["label"])
        sample = replace(self.sample, source=source, roster=roster, values=truths.values)
        return replace(self, sample=sample, columns=columns, truths=truths)

    def with_appearance(self) -> Job:
        """Return this job with the tables of how galaxies look in this survey, if it learns votes or numbers."""
        tables, about, columns = dict(self.tables), dict(self.about), dict(self.columns)
        for name, modality in modalities().items():
            wanted = self.truths and modality.apparent
            if wanted and (found := modality.read(self.folder, self.sample.source, modality.columns)):
                (tables[name], about[name]), columns[name] = found, list(modality.columns)
        return replace(self, tables=tables, about=about, columns=columns)

    def target(self, ids: pd.Index) -> Target[Any]:
        """Return what a net that is trained on some labelled galaxies predicts."""
        from fusion.model.classes import Classes

        if self.truths:
            return self.truths.target_for(self.truths.table.loc[ids])
        labels = set(self.sample.roster.loc[ids, "label"])
        return Classes(tuple(name for name in self.sample.source.classes if name in labels))

    def colour_blind(self) -> Job:
        """Return this job without the tables that may tell colour, but for the inputs that the user asked for."""
        tables = {
            name: table for name, table in self.tables.items() if modalities()[name].colour_free or name == INPUTS
        }
        about = {name: about for name, about in self.about.items() if name in (IMAGE, *tables)}
        return replace(self, tables=tables, about=about)

    @property
    def provenance(self) -> Provenance:
        """The galaxies behind the features, and behind any model that is adapted."""
        return self.inherited or (self.features.provenance if self.features else Provenance())

    @property
    def learned(self) -> dict[str, Any]:
        """The entries of ``model.json`` that say where any votes or values came from."""
        return {"wanted": self.truths.wanted.record(), "learned_from": self.truths.how} if self.truths else {}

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

    @property
    def given(self) -> dict[str, pd.Series]:
        """By name, the user's own columns that the net reads, each by id."""
        own = [name for name in self.tables if modalities()[name].usual and not modalities()[name].store]
        return {column: self.tables[name][column] for name in own for column in self.columns[name]}

    @cached_property
    def usable(self) -> pd.Index:
        """The ids that have a label, and an embedding if images are used, in order of id."""
        labelled = self.sample.roster.index[self.sample.roster["label"] != ""]
        return (labelled.intersection(self.features.ids) if self.features else labelled).sort_values()

    def stored(self, ids: pd.Index) -> Stored:
        """Return the values of every loaded modality for some galaxies, without copying their embeddings."""
        stored: dict[str, FloatArray | Picked] = {}
        if self.features:
            stored[IMAGE] = Picked(self.features.embeddings, self.features.ids.get_indexer(ids))
        return stored | {name: table_inputs(table, self.columns[name], ids) for name, table in self.tables.items()}

    def inputs(self, ids: pd.Index) -> Inputs:
        """Return the `stored` values as arrays."""
        return {name: np.asarray(values) for name, values in self.stored(ids).items()}

    def rows(self, ids: pd.Index, target: Target[Any], most_looks: int | None = None) -> Rows:
        """Return some labelled galaxies. Only a draw of ``most_looks`` have looks, if that is given."""
        roster, seen = self.sample.roster, np.full((len(ids), len(MEASURES)), np.nan)
        looked = drawn(len(ids), len(ids) if most_looks is None else most_looks)
        seen[looked] = looks(roster.loc[ids[looked]])
        truth = target.truth((self.truths or self.sample.source).table.loc[ids])
        groups, picked = pd.factorize(self.sample.groups[ids])[0], self.sample.picked(ids)
        return Rows(self.stored(ids), target, truth, groups, seen, picked=picked)

    @cached_property
    def digests(self) -> dict[str, str]:
        """A hash of the labels and images, and one of each modality."""
        digests = {"sample": self.sample.digest(), **{name: about["digest"] for name, about in self.about.items()}}
        return digests | ({"truth": self.truths.digest} if self.truths else {})

    def made(self, digests: Mapping[str, str]) -> bool:
        """Tell whether a result with these `digests` came from this job's inputs, as far as it has loaded them."""
        return all(self.digests.get(name, value) == value for name, value in digests.items())

"""The votes or values that a job learns, where it does not learn the source's labels."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError, UsageError, examples
from fusion.data.sources.source import Source
from fusion.data.splits.assignment import SMALLEST_CLASS, value_bins
from fusion.data.storage.stores import digest, read_parquet, write_parquet
from fusion.data.surveys.schemas import BUILT_IN, Schema
from fusion.data.surveys.votes import read_votes
from fusion.data.tables.columns import REDSHIFT_NAMES, plain
from fusion.model.modalities.own_columns import find_own, own_values

# The targets need torch, which a run with nothing to do must not load.
if TYPE_CHECKING:
    from fusion.model.quantities import Quantities

# A model keeps the votes that it learned from in this file, as their table may have been in memory.
KEPT_VOTES = "votes.parquet"
NO_TEXT = "--target takes numbers. For classes, give --column label=NAME instead."


@dataclass(frozen=True)
class Wanted:
    """The options of `train` that say what to predict. With neither ``votes`` nor a ``target``, it is the labels.

    ``kept`` is a model's copy of the votes, which serves if they are in no file.
    """

    votes: str | Path | pd.DataFrame | None = None
    schema: str | Path | None = None
    classifiers: int | None = None
    target: str | None = None
    kept: Path | None = None

    @classmethod
    def by_model(cls, folder: Path, record: dict[str, Any]) -> Wanted:
        """Return what the model in a folder was trained for."""
        return cls(**record.get("wanted", {}), kept=folder / KEPT_VOTES if "questions" in record else None)

    def changed(self, **options: Any) -> Wanted:
        """Return these options, with those in their place that are not None. Votes and a target displace each other."""
        given = {name: value for name, value in options.items() if value is not None}
        if "votes" in given and given.get("target"):
            raise UsageError("give --votes or --target, not both.")
        wanted = replace(Wanted() if "target" in given or self._has_other(given) else self, **given)
        if wanted.votes is None and given.keys() & {"schema", "classifiers"}:
            raise UsageError("--schema and --classifiers describe a table of votes. Give that with --votes.")
        return replace(wanted, kept=None) if "votes" in given else wanted

    def _has_other(self, given: dict[str, Any]) -> bool:
        return "votes" in given and _path(given["votes"]) != (_path(self.votes) or "")

    def record(self) -> dict[str, Any]:
        """Return the entry ``wanted`` of ``model.json``."""
        schema = self.schema if str(self.schema).lower().replace("-", "") in BUILT_IN else _path(self.schema)
        return {"votes": _path(self.votes), "schema": schema, "classifiers": self.classifiers, "target": self.target}

    def read(self, source: Source) -> Truths | None:
        """Return the votes or values of a source's galaxies, or None if its labels are wanted."""
        if self.target:
            return _values(self, source, self.target)
        if self.kept and not ((path := _path(self.votes)) and Path(path).exists()):
            return _kept_votes(self, source, self.kept)
        return None if self.votes is None else _votes(self, source)


def _path(given: object) -> str | None:
    return str(Path(given).absolute()) if isinstance(given, str | Path) else None


@dataclass(frozen=True)
class Truths:
    """``table`` has by id the galaxies whose truth is known, and ``target_for`` makes the target for some of its rows.

    ``how`` says in words what was read, and ``columns`` from which columns.
    """

    wanted: Wanted
    table: pd.DataFrame
    target_for: Callable[[pd.DataFrame], Quantities]
    how: str
    columns: tuple[str, ...]

    @property
    def values(self) -> pd.DataFrame:
        """By id, each quantity that is predicted."""
        target = self.target_for(self.table)
        return pd.DataFrame(target.observed(target.truth(self.table))[0], self.table.index, target.names)

    @property
    def digest(self) -> str:
        """A hash of the ids and their truth, whatever their order."""
        table = self.table.sort_index()
        return digest(list(table), list(table.index), hashlib.sha256(table.to_numpy(float).tobytes()).hexdigest())

    def labelled(self, source: Source) -> Source:
        """Return the source with ranges of the first quantity for its labels, by which it is split and audited."""
        first = self.values.iloc[:, 0]
        bins = value_bins(first.to_numpy(), SMALLEST_CLASS)
        if not bins.any():
            raise FusionError(
                f"{source.path}: too little to learn from. {len(first):,} galaxies have {first.name!r}, and it takes "
                f"{SMALLEST_CLASS} with a low value and {SMALLEST_CLASS} with a higher one to split them."
            )
        names = [f"{code + 1}: {some.min():.3g} to {some.max():.3g}" for code, some in first.groupby(bins)]
        labels = pd.Series(np.array(names)[bins], first.index).reindex(source.table.index, fill_value="")
        return replace(
            source, table=source.table.assign(label=labels), classes=tuple(names), given={}, picked=frozenset()
        )

    def require_apart(self, source: Source, inputs: Iterable[str]) -> None:
        """Refuse inputs that are the very columns to be predicted."""
        if same := [name for name in inputs if find_own(source, name, "which --inputs names") in self.columns]:
            raise FusionError(
                f"{source.path}: column {examples(same)} is what the net must predict. Leave it out of --inputs."
            )

    def is_redshift(self, source: Source) -> bool:
        """Tell whether the target is the redshift, by its name or by its values."""
        named = plain(self.wanted.target or "") in map(plain, ("z", "specz", "photoz", *REDSHIFT_NAMES))
        return named or self.table.iloc[:, 0].equals(source.table["redshift"][self.table.index])

    def keep(self, folder: Path) -> None:
        """Copy any votes into a model's folder."""
        if not self.wanted.target:
            about = {**self.target_for(self.table).record(), "how": self.how, "columns": self.columns}
            write_parquet(self.table.rename_axis("id").reset_index(), folder / KEPT_VOTES, about)


def _number(rows: pd.DataFrame) -> Quantities:
    from fusion.model.number import Number

    return Number.of(rows.columns[0], rows.iloc[:, 0].to_numpy())


def _tree(schema: Schema, rows: pd.DataFrame) -> Quantities:
    from fusion.model.votes import Votes

    return Votes(schema)


def _values(wanted: Wanted, source: Source, name: str) -> Truths:
    column = find_own(source, name, "which --target names", " A catalogue that names the images must hold it.")
    table = pd.DataFrame({column: own_values(source, column, NO_TEXT)}, source.table.index).dropna()
    if table.empty:
        raise FusionError(f"{source.path}: column {column!r} has no values, so there is nothing to learn.")
    return Truths(wanted, table, _number, f"values of {column!r}", (column,))


def _votes(wanted: Wanted, source: Source) -> Truths:
    votes = read_votes(source, wanted.votes, wanted.schema, wanted.classifiers)
    if votes.labels:
        raise FusionError(
            f"{_path(wanted.votes) or 'the table of votes'}: it has class labels, and no votes on a known tree. Put "
            "labels in the source's catalogue, or describe your questions with --schema FILE."
        )
    how = f"votes on {len(votes.schema.questions)} of the tree's questions, read as {votes.layout}"
    return Truths(wanted, votes.counts, partial(_tree, votes.schema), how, votes.columns)


def _kept_votes(wanted: Wanted, source: Source, path: Path) -> Truths:
    if wanted.votes is not None:
        note(f"{wanted.votes} is gone, so the model's copy of the votes is used. Give its new place with --votes.")
    table, about = read_parquet(path)
    table = table[table["id"].isin(source.table.index)].set_index("id")
    return Truths(wanted, table, partial(_tree, Schema.of(about["questions"])), about["how"], tuple(about["columns"]))

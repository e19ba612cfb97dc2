"""A source with the labels that were given in its work folder, and which of its galaxies are no random sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fusion.data.sources.label_store import RANDOM, LabelStore
from fusion.data.sources.source import Source
from fusion.data.tables.labels import class_order


def with_labels(folder: Path, source: Source, given: Mapping[str, Sequence[str]] | None = None) -> Source:
    """Lay the folder's labels over a source's own, or those ``given`` by id as a label and how it was chosen.

    A galaxy is ``picked`` unless it was drawn at random or has a label in the catalogue, of which this is a correction.
    If the catalogue names one class only, those are examples and no sample, so they are picked too.
    """
    if given is None:
        stored = LabelStore(folder, source).current()
        given = dict(zip(stored.index, stored[["label", "chosen"]].to_numpy().tolist(), strict=True))
    if not (given := {name: each for name, each in given.items() if name in source.table.index}):
        return source
    own = source.table["label"]
    labels = own.copy()
    labels.update(pd.Series({name: label for name, (label, _) in given.items()}))
    drawn = own.index.isin([name for name, (_, chosen) in given.items() if chosen == RANDOM])
    sampled = drawn | ((own != "") & (len(source.classes) > 1))
    present = class_order(labels, ())
    classes = tuple(name for name in dict.fromkeys([*source.classes, *present]) if name in present)
    picked = frozenset(own.index[(labels != "") & ~sampled])
    return replace(source, table=source.table.assign(label=labels), classes=classes, given=given, picked=picked)

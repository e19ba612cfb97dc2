"""A sample that is open for labelling: what is loaded once, and what is worked out again as the labels change."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import FusionError
from fusion.data.images.galaxy import Galaxy
from fusion.data.sources.label_store import RANDOM, LabelStore
from fusion.data.storage import layout
from fusion.data.storage.receipts import file_state, read_receipt
from fusion.data.storage.stores import read_json, read_parquet
from fusion.search.layout import lay_out
from fusion.search.loop import Advice, advise
from fusion.steps.searching import Search

# In the place of how a galaxy was chosen, for a label that came with the source.
CATALOGUE = "catalogue"
NO_CLASS = 2**16 - 1
MEASUREMENTS = {"Morphometry": layout.MORPHOMETRY_TABLE, "Colours": layout.COLOURS_TABLE}


@dataclass(frozen=True)
class Labels:
    """The labels at one ``revision`` of the store, of which ``own`` were given here and the rest are the catalogue's.

    ``table`` has by id a ``label`` and how it was ``chosen``, oldest first, and ``rows`` has the row of each.
    """

    revision: int
    table: pd.DataFrame
    rows: IntArray
    own: int

    def of(self, rows: Sequence[int]) -> dict[str, Any]:
        """Return the ``labels`` of some rows, with the ``revision`` by which the page tells old news from new."""
        found = self.table[["label", "chosen"]].set_axis(self.rows).reindex(rows, fill_value="")
        return {"revision": self.revision, "labels": found.reset_index(names="row").to_dict("records")}


@dataclass(frozen=True)
class Fit:
    """What some ``labels`` lead to. So many random galaxies were ``passed_over`` for later ones."""

    labels: Labels
    advice: Advice
    passed_over: int


@lru_cache(len(MEASUREMENTS))
def _measured(path: Path, state: object) -> pd.DataFrame:
    return read_parquet(path)[0].set_index("id")


class Session:
    """The galaxies of a work ``folder`` that have an embedding, known by their rows in the ``space``.

    Any thread may call it. It holds no lock on the folder, and keeps the source and embeddings that it started with.
    """

    def __init__(self, search: Search) -> None:
        self.search, self.folder, self.source, self.space = search, search.folder.path, search.source, search.space
        self.store = LabelStore(self.folder, self.source)
        self.places: Future[FloatArray] = Future()
        self._ranks = np.argsort(self.space.random_order)
        self._features = read_receipt(self.folder / layout.FEATURES)
        self._reading, self._fitting = threading.Lock(), threading.Lock()
        self._labels: Labels | None = None
        self._fit: Fit | None = None

    def draw_map(self) -> None:
        """Work out the `places` of the galaxies on the map, which takes some seconds."""
        try:
            self.places.set_result(lay_out(self.space))
        # The page is told, and all else goes on working.
        except Exception as error:
            self.places.set_exception(error)

    def ids(self, rows: Sequence[int]) -> list[str]:
        """Return the ids of some rows."""
        if max(rows, default=0) >= len(self.space.ids):
            raise FusionError(f"There is no galaxy number {max(rows)}.")
        return list(self.space.ids[list(rows)])

    def galaxy(self, row: int) -> Galaxy:
        """Return the galaxy of a row."""
        return self.source.cutouts[self.source.table.index.get_loc(*self.ids([row]))]

    def is_outdated(self) -> bool:
        """Tell whether the work folder's embeddings are no longer those that were loaded."""
        return read_receipt(self.folder / layout.FEATURES) != self._features

    def label(self, label: str, chosen: Mapping[int, str]) -> int:
        """Give a label to galaxies, with how each row was ``chosen``, and return the number by which to undo it."""
        if self.is_outdated() and Path(read_json(self.folder / layout.SOURCE_RECORD)["source"]) != self.source.path:
            raise FusionError(f"{self.folder} now belongs to another source. Start fusion explore again.")
        ways = dict(zip(self.ids(list(chosen)), chosen.values(), strict=True))
        before = self.labels().table["chosen"]
        own = [*before[before != CATALOGUE].items(), *ways.items()]
        ranks = self._ranks[self.space.ids.get_indexer([name for name, _ in own])]
        random = np.array([how == RANDOM for _, how in own])
        # The random draw runs down one order. A galaxy that it has passed is part of it, however it got its label.
        passed = np.flatnonzero(~random & (ranks < ranks[random].max(initial=-1)))
        return self.store.add(dict.fromkeys(ways, label), ways, drawn=[own[place][0] for place in passed])

    def labels(self) -> Labels:
        """Return the labels as they are on the disk now."""
        with self._reading:
            revision = self.store.revision()
            if self._labels is None or self._labels.revision != revision:
                own, given = self.store.current(), self.source.table[["label"]]
                given = given[(given["label"] != "") & ~given.index.isin(own.index)].assign(chosen=CATALOGUE)
                table = pd.concat([given, own[["label", "chosen"]]])
                rows = self.space.ids.get_indexer(table.index)
                self._labels = Labels(revision, table[rows >= 0], rows[rows >= 0], len(own))
            return self._labels

    def fit(self) -> Fit:
        """Return the fit to the labels as they are now."""
        with self._fitting:
            labels = self.labels()
            if self._fit is None or self._fit.labels is not labels:
                drawn = self._ranks[labels.rows[labels.table["chosen"] == RANDOM]]
                passed_over = int(drawn.max(initial=-1)) + 1 - len(drawn)
                self._fit = Fit(labels, advise(self.space, labels.table, count=1), passed_over)
            return self._fit

    def class_codes(self) -> IntArray:
        """Return for all rows the number of the labelled class, then that of the predicted one, or `NO_CLASS`."""
        fit, classes = self.fit(), pd.Index(self.store.classes())
        codes, scores = np.full((2, len(self.space.ids)), -1), fit.advice.scores
        codes[0, fit.labels.rows] = classes.get_indexer(fit.labels.table["label"])
        if scores.shape[1] > 1:
            codes[1] = classes.get_indexer(scores.columns)[scores.to_numpy().argmax(axis=1)]
        return np.where(codes < 0, NO_CLASS, codes)

    def measurements(self) -> dict[str, pd.DataFrame]:
        """Return by title the tables that other commands have measured by now, each by id."""
        tables = {}
        for title, name in MEASUREMENTS.items():
            with suppress(OSError, FusionError):
                tables[title] = _measured(self.folder / name, file_state(self.folder / name))
        return tables

"""Search a work folder's galaxies for those like some examples, or for the oddest."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.copies.matching import load_roster
from fusion.data.errors import FusionError, UsageError, examples
from fusion.data.sources.binding import bound_source, require_free
from fusion.data.sources.source import Source, open_source
from fusion.data.storage import layout
from fusion.data.storage.atomic import require_replaceable
from fusion.data.storage.workdir import Workdir, open_workdir
from fusion.data.tables.carrying import carried
from fusion.data.tables.writing import write_table
from fusion.features.store import Features
from fusion.model.modalities.registry import stale
from fusion.report.ranked import write_outliers, write_similar
from fusion.search.ranking import likeness, oddness
from fusion.search.sifting import Sieve
from fusion.search.space import Space

EXTRACT = "extract-features SOURCE"
FEWEST = 3
type Example = str | int | Path
type Examples = Example | Iterable[Example]


def page_of(out: Path) -> Path:
    """Return where the page of cutouts of a table goes."""
    return out.with_suffix(".html")


def artefacts_of(out: Path) -> Path:
    """Return where the artefacts go that were kept out of a table of outliers."""
    return out.with_stem(f"{out.stem}-artefacts")


def _check(folder: Workdir, top: int | None, out: str | Path | None, *, artefacts: bool = False) -> None:
    """Refuse, before any work is done, a list of no galaxies and outputs whose place is taken."""
    if top is not None and top < 1:
        raise UsageError(f"top must be 1 or more; got {top}.")
    if out is not None:
        page = page_of(table := require_free(folder, out))
        if page.name == layout.REPORT:
            raise FusionError(f"{table}: its page would take the name of a work folder's report. Choose another name.")
        require_replaceable(page)
        if artefacts:
            require_free(folder, artefacts_of(table))


def _names(given: Examples) -> list[str]:
    return list(
        dict.fromkeys(map(str, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
    )


class Search:
    """A work folder's galaxies, loaded once for many searches.

    Its methods are `fusion.similar` and `fusion.outliers` without the work folder. A million galaxies take 0.5 GB
    beside their catalogue.
    """

    def __init__(self, workdir: str | Path = layout.DEFAULT_WORKDIR) -> None:
        with open_workdir(workdir, create=False) as folder:
            path, source = folder.require(layout.FEATURES, EXTRACT), bound_source(folder)
            features = Features.read(path, on_disk=True)
            places = source.table.index.get_indexer(features.ids)
            added = len(features.ids) + len(features.about["failures"]) < len(source.table)
            if features.about["image_digest"] != source.image_digest or added or (places < 0).any():
                raise stale(source, path, EXTRACT)
            if len(places) < FEWEST:
                raise FusionError(f"{path}: a search needs {FEWEST} galaxies or more, and this has {len(places)}.")
            self.space = Space.of(features.ids, features.embeddings)
        self.folder, self.source, self._about = folder, source, features.about
        self._sieve = Sieve(self.space, source, places, folder.cache)

    def similar(
        self, like: Examples, *, unlike: Examples = (), top: int | None = None, out: str | Path | None = None
    ) -> pd.DataFrame:
        """Rank the galaxies by their likeness to some examples, as `fusion.similar` does."""
        _check(self.folder, top, out)
        liked, unliked = _names(like), _names(unlike)
        if not liked:
            raise UsageError("give at least one example, as an id or an image file.")
        if both := [name for name in liked if name in unliked]:
            raise UsageError(f"{examples(both)} cannot be both an example and a counter-example.")
        (sources, vectors), (counter_sources, counter_vectors) = self._examples(liked), self._examples(unliked)
        scores = likeness(self.space, vectors, counter_vectors)
        scores[self.space.rows(name for name in liked + unliked if name in self.space.ids)] = -np.inf
        roster = pd.concat([load_roster(each, self.folder.cache) for each in sources + counter_sources])
        rows, copies = self._sieve.without_copies(scores, top, np.vstack([vectors, counter_vectors]), roster)
        table = self._table(rows, scores, like=liked, unlike=unliked, copies=list(self.space.ids[copies]))
        if out is not None:
            # A kill must not leave the last search's page beside this one's table.
            page_of(Path(out)).unlink(missing_ok=True)
            write_table(table, out, table.attrs)
            write_similar(page_of(Path(out)), self.source, table, sources, counter_sources)
        return table

    def outliers(self, *, top: int | None = None, out: str | Path | None = None) -> pd.DataFrame:
        """Rank the galaxies by how odd they are, as `fusion.outliers` does."""
        _check(self.folder, top, out, artefacts=True)
        scores = oddness(self.space)
        rows, reasons = self._sieve.without_artefacts(scores, top)
        table = self._table(rows, scores, images_checked=bool(self.source.cutouts))
        faulty = dict(reasons.items()) | {name: f"unusable: {why}" for name, why in self._about["failures"].items()}
        if out is not None:
            for earlier in (page_of, artefacts_of):
                earlier(Path(out)).unlink(missing_ok=True)
            write_table(table, out, table.attrs)
            apart = pd.DataFrame({"id": list(faulty), "artefact": list(faulty.values())}, dtype=str)
            apart = self._carried(apart.assign(score=pd.Series(scores[self.space.rows(reasons.index)])))
            write_table(apart, artefacts_of(Path(out)), apart.attrs)
            write_outliers(page_of(Path(out)), self.source, table, faulty)
        table.attrs["artefacts"] = faulty
        return table

    def _table(self, rows: IntArray, scores: FloatArray, **about: object) -> pd.DataFrame:
        table = pd.DataFrame({"id": self.space.ids[rows], "score": scores[rows]})
        table.attrs = {"searched": len(scores), "simulated": self.source.simulated, **about}
        return self._carried(table)

    def _carried(self, table: pd.DataFrame) -> pd.DataFrame:
        return carried(table, self.source.catalogue.loc[table["id"]])

    def _examples(self, names: list[str]) -> tuple[list[Source], FloatArray]:
        """Return the galaxies that ids and files name, and their vectors."""
        files = [name for name in names if name not in self.space.ids]
        for name in files:
            if name in self._about["failures"]:
                raise FusionError(f"galaxy {name!r} has no embedding: {self._about['failures'][name]}.")
        # `Path.exists` would take "" for the current folder.
        if unknown := [name for name in files if not os.path.exists(name)]:  # noqa: PTH110
            raise FusionError(
                f"{examples(unknown)}: neither an image file nor an id of {self.source.path}, whose ids are like "
                f"{examples(self.space.ids[:2])}."
            )
        rows, opened = self.space.rows(name for name in names if name not in files), list(map(open_source, files))
        vectors = np.vstack([self.space.vectors[rows], *([self._embedded(opened)] if opened else [])])
        return [self._sieve.part(rows), *opened] if len(rows) else opened, vectors

    def _embedded(self, sources: list[Source]) -> FloatArray:
        from fusion.features.backbones.backbone import find_backbone
        from fusion.features.embedding import Embedder

        if self._about["recipe"] is None:
            raise FusionError(f"{sources[0].path} cannot be embedded, as the features were imported. Give ids instead.")
        backbone = find_backbone(self._about, self.folder.path)
        galaxies = [galaxy for source in sources for galaxy in source.galaxies()]
        numbered = [replace(galaxy, id=str(number)) for number, galaxy in enumerate(galaxies)]
        done = Embedder.as_recorded(self._about["recipe"], backbone, self.folder.cache)(numbered, "the examples")
        if done.mapped.failures:
            raise FusionError(f"an example cannot be used: {next(iter(done.mapped.failures.values()))}.")
        return self.space.place(done.embeddings)


def similar(
    like: Examples,
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    unlike: Examples = (),
    top: int | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Rank a work folder's galaxies by their likeness to some examples. No labels are needed.

    Parameters
    ----------
    like
        One or more examples, each an id of the source, an image file or a folder of images.
    workdir
        A work folder in which `extract_features` has run.
    unlike
        Counter-examples, given in the same way.
    top
        List only so many. None lists every galaxy.
    out
        Also write the table to this file, and beside it a page of cutouts whose name ends in ``.html``.

    Returns
    -------
    ``id``, ``score`` from −1 to 1 and the source's columns, best first. The examples are left out, and so are other
    rows of the same galaxies, which ``attrs["copies"]`` lists.
    """
    _check(Workdir(Path(workdir)), top, out)
    return Search(workdir).similar(like, unlike=unlike, top=top, out=out)


def outliers(
    workdir: str | Path = layout.DEFAULT_WORKDIR, *, top: int | None = None, out: str | Path | None = None
) -> pd.DataFrame:
    """Rank a work folder's galaxies by how unlike the rest they are, and set faulty images apart.

    Parameters
    ----------
    workdir
        A work folder in which `extract_features` has run.
    top
        List only so many. None lists every galaxy, and so reads every image.
    out
        Also write the table to this file. Beside it go a page of cutouts whose name ends in ``.html``, and the table of
        artefacts, with ``-artefacts`` added to the name.

    Returns
    -------
    ``id``, ``score`` in standard deviations above an ordinary galaxy and the source's columns, oddest first.
    ``attrs["artefacts"]`` has by id what is wrong with each image that was set apart.
    """
    _check(Workdir(Path(workdir)), top, out, artefacts=True)
    return Search(workdir).outliers(top=top, out=out)

"""The one cached, resumable, parallel map."""

import os
import platform
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Protocol

from fusion.data.compute.cluster import Preference, clustered, on_worker, run_all, slots
from fusion.data.compute.feeding import feeders
from fusion.data.compute.progress import progress_bar
from fusion.data.errors import FusionError, GalaxyError, is_full_disk
from fusion.data.storage.cache import open_cache

SECONDS_BETWEEN_SAVES = 1.0
# Sending work out costs about the same whatever its size, but each core needs several parcels to end with the rest.
MOST_BATCHES_PER_PARCEL, FEWEST_PARCELS_PER_SLOT = 40, 6
# Threads finish fewer batches than this before other processes could start.
FEWEST_BATCHES_TO_FEED = 24

type Loader = Callable[[Sequence[Any]], tuple[dict[str, Any], dict[str, GalaxyError]]]


class Item(Protocol):
    """What the map needs to know of a galaxy."""

    @property
    def id(self) -> str:
        """Its name among the results."""

    @property
    def path(self) -> Path | None:
        """The file to name if it fails."""

    @property
    def group(self) -> Hashable:
        """A value shared by neighbours in the list that are best given to one worker, or None."""


@dataclass(frozen=True)
class Task:
    """What to compute for each galaxy.

    ``each`` takes one galaxy and may raise `GalaxyError`; ``together`` turns a batch of its results into bytes,
    and by default takes them to be bytes already. ``recipe`` must name every setting that shapes a result.
    With ``parallel="processes"``, or on a cluster, the functions must be picklable. ``keep`` is applied here to each
    result as it arrives, for a task whose results are too large to hold. With ``parallel="feeding"``, ``each`` runs in
    other processes and ``together`` in this one, which has the GPU.
    """

    description: str
    recipe: str
    each: Callable[[Any], Any]
    together: Callable[[list[Any]], Sequence[bytes]] = list
    batch_size: int = 16
    parallel: Literal["threads", "processes", "feeding"] = "threads"
    keep: Callable[[bytes], Any] = bytes


@dataclass
class Mapped:
    """Results and reasons for failure, by id in the order given, and how many results were not in the cache."""

    results: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    computed: int = 0

    def require_some(self, where: object) -> None:
        """Refuse a batch in which every galaxy failed."""
        if not self.results:
            raise FusionError(f"{where}: no galaxy could be used. The first: {next(iter(self.failures.values()))}.")


def map_cached[T: Item](
    galaxies: Sequence[T],
    task: Task,
    cache: Path | None,
    workers: int | None,
    *,
    key: Callable[[T], str],
    files: Callable[[T], Sequence[Path]],
    order: Callable[[T], Any],
) -> Mapped:
    """Run a task on each galaxy whose ``key`` the cache lacks, in ``order``. A worker must see its ``files``."""
    results: dict[str, Any] = {}
    failures: dict[str, str] = {}
    keys: dict[str, str] = {}
    with open_cache(cache) as store:
        for galaxy in galaxies:
            try:
                entry = key(galaxy)
            except GalaxyError as error:
                failures[galaxy.id] = str(error)
            else:
                if (cached := store.get(entry)) is None:
                    keys[galaxy.id] = entry
                else:
                    results[galaxy.id] = task.keep(cached)
        waiting, known = sorted((galaxy for galaxy in galaxies if galaxy.id in keys), key=order), len(results)
        shares = _parcels(waiting, task, workers)
        prefer: Preference = "processes" if task.parallel == "processes" else "threads"
        unsaved: list[tuple[str, bytes]] = []
        saved_at = time.monotonic()
        with progress_bar(task.description, len(waiting)) as advance, _loader(task, len(shares), workers) as load:
            work = partial(_run_parcel, load, task.together, task.batch_size, files)
            try:
                for done in run_all(work, shares, workers=workers, prefer=prefer):
                    for name, outcome in done.items():
                        if isinstance(outcome, GalaxyError):
                            failures[name] = str(outcome)
                            continue
                        if cache is not None:
                            unsaved.append((keys[name], outcome))
                        results[name] = task.keep(outcome)
                    advance(len(done))
                    if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                        store.put(unsaved)
                        unsaved, saved_at = [], time.monotonic()
            finally:
                store.put(unsaved)
    return Mapped(
        {galaxy.id: results[galaxy.id] for galaxy in galaxies if galaxy.id in results},
        {galaxy.id: failures[galaxy.id] for galaxy in galaxies if galaxy.id in failures},
        len(results) - known,
    )


def parcels[T: Item](galaxies: Sequence[T], size: int) -> Iterator[list[T]]:
    """Yield the galaxies in order, at most ``size`` at a time, not parting a group that fits."""
    parcel: list[T] = []
    for _, members in groupby(galaxies, lambda galaxy: galaxy.group):
        run = list(members)
        for start in range(0, len(run), size):
            if len(parcel) + len(piece := run[start : start + size]) > size:
                yield parcel
                parcel = []
            parcel += piece
    if parcel:
        yield parcel


def _parcels[T: Item](galaxies: Sequence[T], task: Task, workers: int | None) -> list[list[T]]:
    """Return a batch at a time, or several where they travel far or each process would unpack the same rows."""
    batches = 1
    if galaxies and (clustered() or (task.parallel == "processes" and galaxies[0].group is not None)):
        spare = len(galaxies) // (task.batch_size * FEWEST_PARCELS_PER_SLOT * slots(workers))
        batches = min(max(spare, 1), MOST_BATCHES_PER_PARCEL)
    return list(parcels(galaxies, batches * task.batch_size))


@contextmanager
def _loader(task: Task, count: int, workers: int | None) -> Iterator[Loader]:
    """Yield what applies ``task.each`` to one of ``count`` batches."""
    load = partial(_load, task.each)
    if task.parallel != "feeding" or count < FEWEST_BATCHES_TO_FEED or clustered() or on_worker():
        yield load
        return
    # Each thread waits for its own batch, so no more are held than there are threads, however slow the GPU is.
    with feeders(load, slots(workers)) as start:
        yield lambda batch: start(batch).result()


def _run_parcel[T: Item](
    load: Loader,
    together: Callable[[list[Any]], Sequence[bytes]],
    batch_size: int,
    files: Callable[[T], Sequence[Path]],
    parcel: Sequence[T],
) -> dict[str, bytes | GalaxyError]:
    outcomes: dict[str, bytes | GalaxyError] = {}
    for start in range(0, len(parcel), batch_size):
        loaded, failures = load(parcel[start : start + batch_size])
        outcomes |= failures
        if loaded:
            outcomes.update(zip(loaded, together(list(loaded.values())), strict=True))
    # These files were there for its key. One worker without the mount must not pass for some bad galaxies.
    for galaxy in parcel if on_worker() else ():
        for path in files(galaxy) if isinstance(outcomes[galaxy.id], GalaxyError) else ():
            if not os.access(path, os.R_OK):
                raise FusionError(
                    f"{path}: the worker on {platform.node()} cannot read this. "
                    "Workers must see the images at the same paths as this machine."
                )
    return outcomes


def _load(each: Callable[[Any], Any], batch: Sequence[Item]) -> tuple[dict[str, Any], dict[str, GalaxyError]]:
    loaded, failures = {}, {}
    for galaxy in batch:
        try:
            loaded[galaxy.id] = each(galaxy)
        except GalaxyError as error:
            failures[galaxy.id] = GalaxyError(str(error))
        # Decoders and numerics fail in ways of their own, and one galaxy must not end the batch.
        except Exception as error:
            if isinstance(error, MemoryError) or is_full_disk(error):
                raise
            failures[galaxy.id] = GalaxyError(f"{galaxy.path or galaxy.id}: {type(error).__name__}: {error}")
    return loaded, failures

"""The one cached, resumable, parallel map over galaxies."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fusion.data.cache import open_cache
from fusion.data.cluster import run_all
from fusion.data.errors import FusionError, GalaxyError
from fusion.data.galaxy import Galaxy
from fusion.data.images import DECODING_VERSION
from fusion.data.progress import progress_bar
from fusion.data.stores import digest

SECONDS_BETWEEN_SAVES = 1.0


def _image_key(galaxy: Galaxy) -> str:
    return galaxy.image_key


@dataclass(frozen=True)
class Task:
    """What to compute for each galaxy.

    ``each`` takes one galaxy and may raise `GalaxyError`; ``together`` turns a batch of its results into bytes,
    and by default takes them to be bytes already. A result is cached under ``recipe``, which must name every
    setting that shapes it, and ``key``, which must cover every input of the galaxy that ``each`` reads.
    With ``parallel="processes"`` the functions must be picklable.
    """

    description: str
    recipe: str
    each: Callable[[Galaxy], Any]
    together: Callable[[list[Any]], Sequence[bytes]] = list
    key: Callable[[Galaxy], str] = _image_key
    batch_size: int = 16
    parallel: Literal["threads", "processes"] = "threads"


@dataclass
class Mapped:
    """Results and reasons for failure, by id in the order given, and how many results were not in the cache."""

    results: dict[str, bytes] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    computed: int = 0

    def require_some(self, where: object) -> None:
        """Refuse a batch in which every galaxy failed."""
        if not self.results:
            raise FusionError(f"{where}: no galaxy could be used. The first: {next(iter(self.failures.values()))}.")


def map_galaxies(galaxies: Sequence[Galaxy], task: Task, cache: Path | None, workers: int | None = None) -> Mapped:
    """Run a task on all cores (or ``workers``), computing only what the cache lacks. A bad galaxy is listed."""
    recipe = digest(task.recipe, DECODING_VERSION)
    outcomes: dict[str, bytes | GalaxyError] = {}
    keys: dict[str, str] = {}
    with open_cache(cache) as store:
        for galaxy in galaxies:
            try:
                keys[galaxy.id] = f"{recipe}:{task.key(galaxy)}"
            except GalaxyError as error:
                outcomes[galaxy.id] = error
            else:
                if (cached := store.get(keys[galaxy.id])) is not None:
                    outcomes[galaxy.id] = cached
        waiting = [galaxy for galaxy in galaxies if galaxy.id not in outcomes]
        batches = [waiting[start : start + task.batch_size] for start in range(0, len(waiting), task.batch_size)]
        unsaved: list[tuple[str, bytes]] = []
        saved_at = time.monotonic()
        with progress_bar(task.description, len(waiting)) as advance:
            try:
                for done in run_all(partial(_run_batch, task), batches, workers=workers, prefer=task.parallel):
                    outcomes |= done
                    unsaved += [(keys[name], value) for name, value in done.items() if isinstance(value, bytes)]
                    advance(len(done))
                    if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                        store.put(unsaved)
                        unsaved, saved_at = [], time.monotonic()
            finally:
                store.put(unsaved)
    mapped = Mapped(computed=sum(isinstance(outcomes[galaxy.id], bytes) for galaxy in waiting))
    for galaxy in galaxies:
        outcome = outcomes[galaxy.id]
        if isinstance(outcome, bytes):
            mapped.results[galaxy.id] = outcome
        else:
            mapped.failures[galaxy.id] = str(outcome)
    return mapped


def _run_batch(task: Task, batch: Sequence[Galaxy]) -> dict[str, bytes | GalaxyError]:
    outcomes: dict[str, bytes | GalaxyError] = {}
    loaded = {}
    for galaxy in batch:
        try:
            loaded[galaxy.id] = task.each(galaxy)
        except GalaxyError as error:
            outcomes[galaxy.id] = GalaxyError(str(error))
        # Decoders and numerics fail in ways of their own, and one galaxy must not end the batch.
        except Exception as error:
            outcomes[galaxy.id] = GalaxyError(f"{galaxy.path or galaxy.id}: {type(error).__name__}: {error}")
    if loaded:
        outcomes.update(zip(loaded, task.together(list(loaded.values())), strict=True))
    return outcomes

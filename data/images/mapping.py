"""The cached, resumable, parallel map, over galaxies."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from fusion.data.compute.mapping import Mapped, Task, map_cached
from fusion.data.images.decoding import decoding_version
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.keys import fill_keys
from fusion.data.storage.stores import digest


def map_galaxies(
    galaxies: Sequence[Galaxy], task: Task, cache: Path | None, workers: int | None = None, *, companions: bool = False
) -> Mapped:
    """Run a task on all cores (or ``workers``), computing only what the cache lacks. A bad galaxy is listed.

    A result is cached under the task's recipe and the galaxy's image; with ``companions``, also under its position and
    its other files.
    """
    recipe = lru_cache(partial(digest, task.recipe))

    def key(galaxy: Galaxy) -> str:
        return f"{recipe(decoding_version(galaxy))}:{galaxy.whole_key if companions else galaxy.image_key}"

    fill_keys(galaxies, cache)
    files = partial(_files, companions=companions)
    return map_cached(
        galaxies, task, cache, workers, key=key, files=files, order=lambda galaxy: galaxy.container.order()
    )


def _files(galaxy: Galaxy, companions: bool) -> list[Path]:
    return [*galaxy.container.files, *(galaxy.companions if companions else ())]

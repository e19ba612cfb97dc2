"""Work out many galaxies' image keys ahead of need, where doing so one by one would be slow."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fusion.data.compute.cluster import clustered, run_all
from fusion.data.compute.progress import progress_bar
from fusion.data.errors import GalaxyError
from fusion.data.images import hdf5
from fusion.data.images.galaxy import Galaxy, parcels
from fusion.data.storage.cache import open_cache
from fusion.data.storage.stores import digest

GALAXIES_PER_TASK = 1200
# Fewer than this are hashed sooner than other processes could start.
FEWEST_TO_SHARE = 4000


def fill_keys(galaxies: Sequence[Galaxy], cache: Path | None) -> None:
    """Give galaxies their `Galaxy.image_key`: rows of an HDF5 file always, and image files if there is a cluster.

    An HDF5 file is unpacked for this once. Its keys are cached for as long as the file system shows it untouched.
    """
    files: dict[Path, list[Galaxy]] = {}
    loose: list[Galaxy] = []
    for galaxy in galaxies:
        if galaxy.path is not None and not galaxy.known_key:
            (loose if galaxy.row is None else files.setdefault(galaxy.path, [])).append(galaxy)
    if clustered():
        _compute(loose)
    for path, rows in files.items():
        state = hdf5.settled_state(path)
        name = f"image keys:{digest(path, state)}"
        with open_cache(cache if state else None) as store:
            known = json.loads(store.get(name) or "{}")
            for galaxy in rows:
                galaxy.learn_key(known.get(str(galaxy.row), ""))
            if lacking := [galaxy for galaxy in rows if not galaxy.known_key]:
                _compute(lacking)
                known |= {str(galaxy.row): galaxy.known_key for galaxy in lacking}
                store.put([(name, json.dumps(known).encode())])


def _compute(galaxies: list[Galaxy]) -> None:
    tasks = list(parcels(galaxies, GALAXIES_PER_TASK))
    workers = 1 if len(galaxies) < FEWEST_TO_SHARE else None
    with progress_bar("Reading images", len(galaxies)) as advance:
        for number, keys in run_all(_keys, list(enumerate(tasks)), workers=workers, prefer="processes"):
            for galaxy, key in zip(tasks[number], keys, strict=True):
                galaxy.learn_key(key)
            advance(len(keys))


def _keys(task: tuple[int, list[Galaxy]]) -> tuple[int, list[str]]:
    """A galaxy that cannot be read gets no key here, and fails with its reason when the key is asked for."""
    number, galaxies = task
    for galaxy in galaxies:
        with suppress(GalaxyError):
            galaxy.learn_key(galaxy.image_key)
    return number, [galaxy.known_key for galaxy in galaxies]

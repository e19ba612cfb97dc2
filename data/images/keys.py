"""Work out many galaxies' image keys ahead of need, where doing so one by one would be slow."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fusion.data.compute.cluster import clustered, run_all
from fusion.data.compute.mapping import parcels
from fusion.data.compute.progress import progress_bar
from fusion.data.errors import GalaxyError
from fusion.data.images.container import SHARED_KEYS, content_key
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.rows import SECONDS_TO_SETTLE
from fusion.data.storage.cache import open_cache
from fusion.data.storage.receipts import file_state
from fusion.data.storage.stores import digest

GALAXIES_PER_TASK = 1200
# Fewer than this are hashed sooner than other processes could start.
FEWEST_TO_SHARE = 4000


def fill_keys(galaxies: Sequence[Galaxy], cache: Path | None) -> None:
    """Give galaxies their `Galaxy.image_key`: those that share a file always, and others if there is a cluster.

    A shared file is unpacked for this once. Its keys are cached for as long as the file system shows it untouched.
    """
    files: dict[tuple[Path, ...], list[Galaxy]] = {}
    loose: list[Galaxy] = []
    large: set[Path] = set()
    for galaxy in galaxies:
        if galaxy.path is None or galaxy.known_key:
            continue
        if galaxy.container.large_files:
            large.update(galaxy.container.large_files, galaxy.companions)
        else:
            (files.setdefault(galaxy.container.files, []) if galaxy.container.place else loose).append(galaxy)
    if large:
        _hash_once(sorted(large), cache)
    if clustered():
        _compute(loose)
    for paths, rows in files.items():
        state = rows[0].container.settled_state()
        name = f"image keys:{digest(*paths, state)}"
        with open_cache(cache if state else None) as store:
            known = json.loads(store.get(name) or "{}")
            for galaxy in rows:
                galaxy.learn_key(known.get(_place(galaxy), ""))
            if lacking := [galaxy for galaxy in rows if not galaxy.known_key]:
                _compute(lacking)
                known |= {_place(galaxy): galaxy.known_key for galaxy in lacking}
                store.put([(name, json.dumps(known).encode())])


def _hash_once(paths: list[Path], cache: Path | None) -> None:
    """Take the hashes of large files from the cache, and add those that it lacks."""
    lacking = {}
    with open_cache(cache) as store:
        for path in paths:
            with suppress(OSError):
                name = f"file key:{digest(path, state := file_state(path))}"
                if known := store.get(name):
                    SHARED_KEYS[path, state] = known.decode()
                elif (path, state) not in SHARED_KEYS:
                    lacking[path] = name, time.time() - state[0] / 1e9 > SECONDS_TO_SETTLE
        with progress_bar("Reading images", len(lacking)) as advance:
            for path, (name, settled) in lacking.items():
                with suppress(GalaxyError):
                    key = content_key(path, shared=True)
                    store.put([(name, key.encode())] if settled else [])
                advance(1)


def _place(galaxy: Galaxy) -> str:
    return " ".join(map(str, galaxy.container.place))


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

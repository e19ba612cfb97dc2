"""Processes that prepare images for a GPU, which threads cannot do fast enough under one interpreter lock.

They are loky's. Those of ``multiprocessing`` run the user's script again unless it has a main guard, and torch's
loaders start new ones for every pass.
"""

import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from fusion.data.errors import FusionError

IDLE_SECONDS = 120
AHEAD_PER_WORKER = 2
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
_starting = threading.Lock()


@cache
def _pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, timeout=IDLE_SECONDS, env=_ONE_THREAD)


@lru_cache(maxsize=2)
def _function(file: Path) -> Callable[[Any], Any]:
    return pickle.loads(file.read_bytes())


def _call(file: Path, item: object) -> Any:
    return _function(file)(item)


@contextmanager
def feeders[Item, Result](
    function: Callable[[Item], Result], workers: int
) -> Iterator[Callable[[Item], Future[Result]]]:
    """Yield the way to start a call of ``function`` in one of so many processes, which stay for later blocks.

    Each process reads the function once, so it may be large.
    """
    with _starting:
        pool = _pool(workers)
    with tempfile.TemporaryDirectory(prefix="fusion-", ignore_cleanup_errors=True) as folder:
        (file := Path(folder, "function")).write_bytes(pickle.dumps(function))
        try:
            yield lambda item: pool.submit(_call, file, item)
        except BrokenExecutor as error:
            _pool.cache_clear()
            raise FusionError(
                "a process that prepares images died, most likely for want of memory. Run this again to resume."
            ) from error


def ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Yield the results in order, with only a few made before they are asked for. With 0 workers, make them here."""
    if not workers:
        yield from map(function, items)
        return
    started: deque[Future[Result]] = deque()
    with feeders(function, workers) as start:
        for item in items:
            started.append(start(item))
            if len(started) > AHEAD_PER_WORKER * workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

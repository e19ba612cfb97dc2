"""Use the cores well: a small net on each, or all of them on a large one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from fusion.data.compute.cluster import run_here
from fusion.data.compute.progress import progress_bar

# Each process gets its own copy of the galaxies, so more than this many are fitted in one, on all its threads.
MOST_COPIED = 30_000
# Fewer galaxies than this gain nothing from threads, which on a shared machine spend their time waiting for each other.
FEWEST_FOR_THREADS = 10_000


@contextmanager
def threads_for(galaxies: int) -> Iterator[None]:
    """Keep the arithmetic of a block to one thread if it is on few galaxies."""
    threads, few = torch.get_num_threads(), galaxies < FEWEST_FOR_THREADS
    torch.set_num_threads(1 if few else threads)
    try:
        with threadpool_limits(1 if few else None, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)


def _call[Result](function: Callable[..., Result], galaxies: int, arguments: tuple[Any, ...]) -> Result:
    with threads_for(galaxies):
        return function(*arguments)


def run_each[Result](
    description: str, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], galaxies: int
) -> list[Result]:
    """Call a function with each tuple of arguments. Processes, because torch's random state is global."""
    results, workers = [], 1 if galaxies > MOST_COPIED else None
    with progress_bar(description, len(calls)) as advance:
        for result in run_here(
            partial(_call, function, galaxies), calls, workers=workers, prefer="processes", ordered=True
        ):
            results.append(result)
            advance(1)
    return results

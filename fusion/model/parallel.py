"""Fit many small nets on all cores."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from fusion.data.cluster import run_here
from fusion.data.progress import progress_bar

Result = TypeVar("Result")
# Each process gets its own copy of the galaxies, so more than this many are fitted in one, on all its threads.
MOST_COPIED = 30_000


def _call(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    return function(*arguments)


def run_each(
    description: str, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], galaxies: int
) -> list[Result]:
    """Call a function with each tuple of arguments. Processes, because torch's random state is global."""
    results, workers = [], 1 if galaxies > MOST_COPIED else None
    with progress_bar(description, len(calls)) as advance:
        for result in run_here(partial(_call, function), calls, workers=workers, prefer="processes", ordered=True):
            results.append(result)
            advance(1)
    return results

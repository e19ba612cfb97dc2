"""Fit many small nets on all cores."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed

from fusion.data.progress import progress_bar

Result = TypeVar("Result")


def run_each(description: str, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]) -> list[Result]:
    """Call a function with each tuple of arguments. Processes, because torch's random state is global."""
    results = []
    run = Parallel(min(cpu_count(), len(calls)), return_as="generator", max_nbytes=None)
    with progress_bar(description, len(calls)) as advance:
        for result in run(delayed(function)(*arguments) for arguments in calls):
            results.append(result)
            advance(1)
    return results

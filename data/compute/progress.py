"""Progress bars and notes on stderr. The library is silent until `show_progress` is called."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# A log gets its first line this long into a step. The gaps then double, up to the longest.
FIRST_GAP_SECONDS, LONGEST_GAP_SECONDS = 10, 300

_console = Console(stderr=True, quiet=True, markup=False, highlight=False, soft_wrap=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _console.print(record.getMessage())


_log = logging.getLogger("fusion")
_log.addHandler(_Notes())


def show_progress(shown: bool = True) -> None:
    """Turn progress bars and notes on stderr on or off. They are off at first.

    Parameters
    ----------
    shown
        Whether to show them. Notes also go to the logger "fusion".
    """
    _console.quiet = not shown
    _log.setLevel(logging.INFO if shown else logging.NOTSET)


def note(message: str) -> None:
    """Say something about the work in hand."""
    _log.info(message)


def progress_lines(description: str, total: int, clock: Callable[[], float] = time.monotonic) -> Callable[[int], None]:
    """Return a function that counts steps, and now and then writes a line on how far they have come."""
    started, done, due = clock(), 0, float(FIRST_GAP_SECONDS)

    def advance(steps: int) -> None:
        nonlocal done, due
        done, spent = done + steps, clock() - started
        if spent >= due and 0 < done < total:
            due = spent + min(spent, LONGEST_GAP_SECONDS)
            took, left = (timedelta(seconds=round(each)) for each in (spent, spent * (total - done) / done))
            note(f"{description}: {done:,} of {total:,} after {took}, about {left} to go")

    return advance


@contextmanager
def progress_bar(description: str, total: int, transient: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar, and yield the function that advances it by a number of steps. A transient one leaves no line.

    A file cannot show a bar until it is full, so it gets `progress_lines` meanwhile.
    """
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=_console,
        disable=_console.quiet or total == 0 or (transient and not _console.is_terminal),
        refresh_per_second=2,
        redirect_stdout=False,
        transient=transient,
    ) as bar:
        task = bar.add_task(description, total=total)
        lines = progress_lines(description, total)

        def advance(steps: int) -> None:
            bar.advance(task, steps)
            if not (_console.is_interactive or _console.is_jupyter):
                lines(steps)

        yield advance

"""Progress bars and notes on stderr. The library is silent until `show_progress` is called."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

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


@contextmanager
def progress_bar(description: str, total: int, transient: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar, and yield the function that advances it by a number of steps. A transient one leaves no line."""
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
        yield lambda steps: bar.advance(task, steps)

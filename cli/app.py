"""The entry point. Commands import the library when they run, so that --help stays quick."""

import gc
import io
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

import fusion
from fusion.cli import conclude, prepare, search, study, whole
from fusion.cli.adapt import adapt
from fusion.cli.download import download
from fusion.cli.explore import explore, export_labels
from fusion.cli.fractions import fractions
from fusion.cli.morphometry import morphometry
from fusion.cli.predict import predict
from fusion.data.errors import FusionError, is_full_disk

INTERRUPTED = 130
OBJECTS_BETWEEN_COLLECTIONS = 20_000
# How torch words its RuntimeError, on a CPU and on a GPU.
NO_MEMORY = ("can't allocate memory", "out of memory")

app = typer.Typer(
    help="Galaxy morphology from cutouts and patchy catalogues, with uncertainties and a leakage audit.",
    epilog="Exit status: 0 done or clean, 1 bad input or failure, 2 usage, 3 leakage found, 4 cannot be ruled out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(whole.demo, whole.run, download),
    *(prepare.split, prepare.finetune, prepare.extract_features, morphometry, prepare.colours),
    *(conclude.train, conclude.audit_leakage, conclude.uncertainty, conclude.ablate, predict, adapt),
    *(search.similar, search.outliers),
    fractions,
    *(explore, export_labels),
    *(study.study, study.predict_votes),
):
    # Left to itself, the list of commands cuts each summary short.
    app.command(short_help=command.__doc__, cls=search.Similar if command is search.similar else None)(command)


def _say_version(asked: bool) -> None:
    if asked:
        typer.echo(f"galaxy-fusion {fusion.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", callback=_say_version, is_eager=True, help="Show the release.")
    ] = False,
) -> None:
    from fusion.data.compute.progress import show_progress

    show_progress()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it, since libraries wrap Ctrl-C and a full disk in errors of their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _system_words(error: BaseException) -> tuple[str, object]:
    """Return the start of a message, which names the file if there is one, and the cause."""
    where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    return where, getattr(error, "strerror", None) or error


def _explain(error: BaseException) -> str | None:
    """Return the message for an error that a user can act on."""
    if full := next(filter(is_full_disk, _causes(error)), None):
        where, cause = _system_words(full)
        return f"{where}the disk is full ({cause}). Free some space and run the command again to resume."
    if isinstance(error, FusionError):
        return str(error)
    if isinstance(error, OSError):
        return "{}{}".format(*_system_words(error))
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(w in str(error) for w in NO_MEMORY)):
        detail = f" ({str(error).splitlines()[0]})" if str(error) else ""
        return f"out of memory{detail}. Free some and run the command again to resume."
    return None


def report_failure(error: BaseException) -> int:
    """Say what went wrong and return the exit status. An error that a user cannot act on is raised again."""
    # Typer turns Ctrl-C inside a command into an exit, with the interrupt as its cause.
    if any(isinstance(cause, KeyboardInterrupt) for cause in _causes(error)):
        typer.echo("Interrupted. Run the command again to resume.", err=True)
        return INTERRUPTED
    if isinstance(error, SystemExit) or (message := _explain(error)) is None:
        raise error
    typer.echo(f"error: {message}", err=True)
    return error.exit_code if isinstance(error, FusionError) else 1


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with some arguments, or those of this process, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows redirects output in an encoding that lacks − and ″.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        # Torch's import makes a million lasting objects. Searching them for cycles took a second.
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app(arguments, "fusion")
    except BaseException as error:
        sys.exit(report_failure(error))

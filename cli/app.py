"""The entry point. Commands import the library when they run, so that --help stays quick."""

import sys

import typer

from fusion.cli import conclude, prepare, whole
from fusion.cli.download import download
from fusion.cli.morphometry import morphometry
from fusion.data.errors import FusionError, is_full_disk

INTERRUPTED = 130

app = typer.Typer(
    help="Galaxy morphology from cutouts and patchy catalogues, with uncertainties and a leakage audit.",
    epilog="Exit status: 0 done or clean, 1 bad input or failure, 2 usage, 3 leakage found, 4 cannot be ruled out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(whole.demo, whole.run, download),
    *(prepare.split, prepare.finetune, prepare.extract_features, morphometry, prepare.colours),
    *(conclude.train, conclude.audit_leakage, conclude.uncertainty, conclude.ablate, conclude.predict),
):
    app.command()(command)


@app.callback()
def _start() -> None:
    from fusion.data.progress import show_progress

    show_progress()


def _explain(error: Exception) -> str | None:
    """Return the message for an error that a user can act on."""
    if isinstance(error, FusionError):
        return str(error)
    where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    cause = getattr(error, "strerror", None) or error
    if is_full_disk(error):
        return f"{where}the disk is full ({cause}). Free some space and run the command again to resume."
    if isinstance(error, OSError):
        return f"{where}{cause}"
    if isinstance(error, MemoryError):
        return f"out of memory{f' ({error})' if str(error) else ''}. Free some and run the command again to resume."
    return None


def main() -> None:
    """Run the command, turning Ctrl-C and errors that a user can act on into a message and an exit status."""
    try:
        app()
    except (KeyboardInterrupt, SystemExit) as stop:
        # Typer turns Ctrl-C inside a command into this status.
        if isinstance(stop, SystemExit) and stop.code != INTERRUPTED:
            raise
        typer.echo("Interrupted. Run the command again to resume.", err=True)
        sys.exit(INTERRUPTED)
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        typer.echo(f"error: {message}", err=True)
        sys.exit(error.exit_code if isinstance(error, FusionError) else 1)

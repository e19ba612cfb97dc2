"""The entry point. Commands import the library when they run, so that --help stays quick."""

import sys

import typer

from fusion.cli import conclude, prepare, whole
from fusion.cli.morphometry import morphometry
from fusion.data.errors import FusionError

app = typer.Typer(
    help="Galaxy morphology from cutouts and patchy catalogues, with uncertainties and a leakage audit.",
    epilog="Exit status: 0 done or clean, 1 bad input or failure, 2 usage, 3 leakage found, 4 cannot be ruled out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(whole.demo, whole.run),
    *(prepare.split, prepare.finetune, prepare.extract_features, morphometry, prepare.colours),
    *(conclude.train, conclude.audit_leakage, conclude.uncertainty, conclude.ablate, conclude.predict),
):
    app.command()(command)


@app.callback()
def _start() -> None:
    from fusion.data.progress import show_progress

    show_progress()


def main() -> None:
    """Run the command, turning errors that a user can act on into a message and an exit status."""
    try:
        app()
    except FusionError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_code)
    except OSError as error:
        typer.echo(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}", err=True)
        sys.exit(1)

"""Options and output that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_WORKDIR = Path("fusion-run")
FAILURES_SHOWN = 10

SourceArgument = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE",
        show_default=False,
        help="A catalogue with a 'file' column, a folder of images, or a Galaxy10-style HDF5 file.",
    ),
]
WorkdirOption = Annotated[Path, typer.Option("--workdir", "-w", help="The folder that holds this job's files.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]


def say_failures(failures: Mapping[str, str], listed_in: object) -> None:
    """List the first galaxies that failed, with their reasons, and say where the rest are."""
    if failures:
        typer.echo(f"{len(failures):,} failed (all are listed in {listed_in}):")
    for name, reason in list(failures.items())[:FAILURES_SHOWN]:
        typer.echo(f"  {name}: {reason}")

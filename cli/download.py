"""fusion download"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import fusion
from fusion.cli.common import DEFAULT_WORKDIR, WorkdirOption


def download(
    name: Annotated[Literal["galaxy10", "gz-decals"], typer.Argument(metavar="NAME", help="The data set.")],
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to put it. Default: inside the work folder.")
    ] = None,
    local: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE|DIR", help="Take these files in place of downloads. Repeatable."),
    ] = None,
) -> None:
    """Fetch Galaxy10 DECaLS or Galaxy Zoo DECaLS, and check it."""
    done = fusion.download(name, workdir, out=out, local=local or [])
    typer.echo(f"Data: {name}, in {done.source.parent}.")
    if names := ", ".join(done.unchecked):
        typer.echo(f"  Whole, but not compared with Zenodo's checksums, which were out of reach: {names}.")
    words = ["study", done.source, "--votes", done.votes] if done.votes else ["run", done.source]
    typer.echo(f"Next: fusion {shlex.join(map(str, [*words, '-w', workdir]))}")

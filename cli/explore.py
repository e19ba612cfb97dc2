"""fusion explore, and fusion export-labels"""

import socket
from pathlib import Path
from typing import Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords


def explore(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, at 127.0.0.1 only; 0 for any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in this machine's browser.")] = True,
) -> None:
    """Browse the galaxies and label them, in your browser."""
    with fusion.explore(**keywords(locals()), wait=False) as explorer:
        tunnel = f"ssh -N -L {explorer.port}:127.0.0.1:{explorer.port} {socket.gethostname()}"
        typer.echo(
            f"The page is at {explorer.url}\n"
            f"  To open it on another machine, first run there: {tunnel}\n"
            "  Each label is saved as you give it. Press Ctrl-C to stop."
        )
        explorer.wait()
    typer.echo(f"Stopped. To train on your labels, run `fusion train -w {workdir}`.")


def export_labels(
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The table: .csv, .parquet, .ecsv, .fits or .vot.")],
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Write the labels that you gave in `explore` to a table."""
    table = fusion.export_labels(**keywords(locals()))
    typer.echo(f"Labels: {len(table):,} in {out}.\n  Classes: {words.tally(table['label'])}.")
    typer.echo(f"  Chosen: {words.tally(table['chosen'])}.")

"""fusion download"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import fusion
from fusion.cli.common import DEFAULT_WORKDIR, ColumnOption, WorkdirOption, keywords, say_failures
from fusion.data.errors import UsageError


def download(
    name: Annotated[
        Literal["galaxy10", "gz-decals", "cutouts"],
        typer.Argument(metavar="NAME", help="A data set (galaxy10 or gz-decals), or cutouts."),
    ],
    catalogue: Annotated[
        Path | None, typer.Argument(metavar="[CATALOGUE]", help="For cutouts: a table with ra and dec.")
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to put it. Default: inside the work folder.")
    ] = None,
    local: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE|DIR", help="For a data set: files in place of downloads. Repeatable."),
    ] = None,
    survey: Annotated[
        str | None, typer.Option(metavar="legacy|sdss|HIPS-ID", help="For cutouts: the survey to cut them from.")
    ] = None,
    size: Annotated[
        float | None, typer.Option(metavar="ARCSEC", help="The side of a cutout. Default: 256 pixels.")
    ] = None,
    pxscale: Annotated[
        float | None, typer.Option(metavar="ARCSEC", help="The side of a pixel. Default: the survey's own.")
    ] = None,
    columns: ColumnOption = None,
) -> None:
    """Fetch Galaxy10 DECaLS, Galaxy Zoo DECaLS, or cutouts at a catalogue's positions."""
    if name != "cutouts":
        if any(given is not None for given in (catalogue, survey, size, pxscale, columns or None)):
            raise UsageError("CATALOGUE, --survey, --size, --pxscale and --column are for cutouts.")
        words = _data_set(name, workdir, out, local or [])
    elif catalogue is None or survey is None or local:
        raise UsageError("cutouts need CATALOGUE and --survey, and take no --from")
    else:
        done = fusion.download_cutouts(**keywords(locals(), "name", "local"))
        typer.echo(
            f"Cutouts: {done.images:,} galaxies ({done.fetched:,} new images), {done.side} pixels of "
            f"{done.pxscale:g}″ a side, in {done.source.parent}."
        )
        if done.outside:
            typer.echo(f"{len(done.outside):,} outside the footprint (listed in {done.missing}).")
        say_failures(done.failures, done.missing)
        words = ["run", done.source]
    typer.echo(f"Next: fusion {shlex.join(map(str, [*words, '-w', workdir]))}")


def _data_set(name: str, workdir: Path, out: Path | None, local: list[Path]) -> list[object]:
    """Download a data set, and return the words of the next command."""
    done = fusion.download(name, workdir, out=out, local=local)
    typer.echo(f"Data: {name}, in {done.source.parent}.")
    if names := ", ".join(done.unchecked):
        typer.echo(f"  Whole, but not compared with Zenodo's checksums, which were out of reach: {names}.")
    return ["study", done.source, "--votes", done.votes] if done.votes else ["run", done.source]

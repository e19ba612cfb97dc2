"""Options and output that several commands share."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fusion.data.storage import layout

if TYPE_CHECKING:
    from fusion.data.sources.source import Source

DEFAULT_WORKDIR = Path(layout.DEFAULT_WORKDIR)
DEFAULT_BACKBONE = "facebook/dinov2-base"
FAILURES_SHOWN = 10

SourceArgument = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE",
        show_default=False,
        help="A catalogue with a 'file' column, a folder of images, or a Galaxy10-style HDF5 file.",
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="SOURCE's column for id, file, label, ra, dec, redshift, pxscale, weight, mask, segmap or psf, "
        "as in redshift=z. Repeatable; the work folder remembers them.",
    ),
]
PhotometryColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--photometry-column",
        metavar="ROLE=NAME",
        help="The photometry's column for u, g, r, id, ra, dec or redshift, as in r=MAG_R. Repeatable.",
    ),
]
SdssOption = Annotated[bool, typer.Option("--sdss", help="Ask SDSS SkyServer for the photometry, by position.")]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Share the work out on this Dask cluster.")
]
WorkdirOption = Annotated[Path, typer.Option("--workdir", "-w", help="The folder that holds this job's files.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
StratifiedOption = Annotated[bool, typer.Option("--stratified", help="Split within each class. The default.")]
PermutationOption = Annotated[bool, typer.Option("--permutation", help="Split by one random permutation.")]
SplitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Use this split, not the work folder's.")]
FoldsOption = Annotated[
    int | None, typer.Option("--cv", metavar="K", help="Score every galaxy out of fold; 0 for a test set.")
]
PhotometryOption = Annotated[Path | None, typer.Option(metavar="TABLE", help="SDSS u, g and r, with ids or positions.")]
BackboneOption = Annotated[
    str, typer.Option(metavar="NAME|DIR", help="A DINOv2 size, a timm or transformers model, or a folder of weights.")
]
PoolingOption = Annotated[
    Literal["centre", "cls"] | None,
    typer.Option(help="centre reads where the galaxy is; cls is the published recipe. Default: centre, or as trained."),
]
PrecisionOption = Annotated[
    Literal["auto", "fp32", "bf16", "int8"], typer.Option(help="auto is the fastest that agrees with fp32 here.")
]
PassesOption = Annotated[int, typer.Option(help="Passes of MC dropout.")]
CoverageOption = Annotated[float, typer.Option(help="How often a prediction set must hold the true class.")]
ByClassOption = Annotated[bool, typer.Option("--by-class", help="Reach that coverage within every class.")]
ViewsOption = Annotated[int, typer.Option(min=1, max=16, help="Average over this many turns, flips and zooms.")]


def protocol(stratified: bool, permutation: bool) -> str | None:
    """Return the split protocol that the flags ask for, if any."""
    if stratified and permutation:
        raise typer.BadParameter("give --stratified or --permutation, not both")
    return "stratified" if stratified else "permutation" if permutation else None


def column_names(given: list[str] | None, option: str = "--column") -> dict[str, str]:
    """Return by role the columns that a repeated option names."""
    names: dict[str, str] = {}
    for each in given or []:
        role, equals, name = (part.strip() for part in each.partition("="))
        if not equals:
            raise typer.BadParameter(f"write ROLE=NAME, such as redshift=z; got {each!r}", param_hint=option)
        if names.setdefault(role.lower(), name) != name:
            raise typer.BadParameter(f"{role} is named twice", param_hint=option)
    return names


def photometry_names(photometry: Path | None, given: list[str] | None, sdss: bool = False) -> dict[str, str]:
    """Return by role the columns that --photometry-column names, refusing options that do not go together."""
    if sdss and photometry:
        raise typer.BadParameter("give either --photometry TABLE or --sdss, not both")
    if given and photometry is None:
        raise typer.BadParameter("it needs --photometry TABLE", param_hint="--photometry-column")
    return column_names(given, "--photometry-column")


def named_source(source: Path, column: list[str] | None, workdir: Path) -> Path | Source:
    """Open a source with the columns that --column names and those that ``workdir`` remembers, if any."""
    from fusion.data.sources.binding import named_columns
    from fusion.data.sources.source import open_source
    from fusion.data.storage.workdir import Workdir

    names = named_columns(Workdir(workdir), source, column_names(column))
    # A mistyped path is refused here, before it leaves an empty work folder.
    return open_source(source, names) if names or not source.exists() else source


def keep_a_cache(workdir: Path) -> None:
    """Make the work folder if that is allowed, so that a prediction with a model from elsewhere can resume."""
    with suppress(OSError):
        workdir.mkdir(parents=True, exist_ok=True)


def say_failures(failures: Mapping[str, str], listed_in: object) -> None:
    """List the first galaxies that failed, with their reasons, and say where the rest are."""
    if failures:
        typer.echo(f"{len(failures):,} failed (all are listed in {listed_in}):")
    for name, reason in list(failures.items())[:FAILURES_SHOWN]:
        typer.echo(f"  {name}: {reason}")

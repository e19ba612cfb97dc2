"""Options and output that several commands share."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fusion.data.errors import UsageError
from fusion.data.storage import layout

EXIT_CODES = {"clean": 0, "leak": 3, "unverifiable": 4}
DEFAULT_WORKDIR = Path(layout.DEFAULT_WORKDIR)
DEFAULT_BACKBONE = "facebook/dinov2-base"
FAILURES_SHOWN = 10

SourceArgument = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE",
        show_default=False,
        help="A catalogue with a 'file' column, a folder of images, or an HDF5, NumPy or Parquet file.",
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
SeedOption = Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
ProtocolOption = Annotated[
    Literal["stratified", "permutation"] | None,
    typer.Option(help="Split within each class, the default, or all at once."),
]
StratifiedOption = Annotated[bool, typer.Option("--stratified", help="Short for --protocol stratified.")]
PermutationOption = Annotated[bool, typer.Option("--permutation", help="Short for --protocol permutation.")]
SplitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Use this split, not the work folder's.")]
FoldsOption = Annotated[
    int | None, typer.Option("--cv", metavar="K", help="Score every galaxy out of fold; 0 for a test set.")
]
PhotometryOption = Annotated[Path | None, typer.Option(metavar="TABLE", help="SDSS u, g and r, with ids or positions.")]
BackboneOption = Annotated[
    str | None,
    typer.Option(metavar="NAME|DIR", help="fast, a DINOv2 size, a timm or transformers model, or a folder of weights."),
]
PoolingOption = Annotated[
    Literal["centre", "cls"] | None,
    typer.Option(help="centre reads where the galaxy is; cls is the published recipe. Default: centre, or as trained."),
]
PrecisionOption = Annotated[
    Literal["auto", "fp32", "fp16", "bf16", "int8"] | None,
    typer.Option(help="auto is the fastest that agrees with fp32 here."),
]
SchemaOption = Annotated[
    str | None, typer.Option(metavar="gzd5|gz2|FILE", help="The votes' decision tree. Default: the one that they fit.")
]
ClassifiersOption = Annotated[int | None, typer.Option(help="Volunteers a galaxy, for fractions without a total.")]
FeaturesOption = Annotated[Path | None, typer.Option(metavar="FILE.npy", help="For a model of imported features.")]
OfflineBackboneOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The model's pretrained weights, offline.")
]
PassesOption = Annotated[int, typer.Option(help="Passes of MC dropout.")]
CoverageOption = Annotated[float, typer.Option(help="How often a prediction set or an interval must hold the truth.")]
ByClassOption = Annotated[bool, typer.Option("--by-class", help="Reach that coverage within every class.")]
ViewsOption = Annotated[int | None, typer.Option(min=1, max=16, help="Average over this many turns, flips and zooms.")]


def _roles(given: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for each in given:
        role, equals, name = (part.strip() for part in each.partition("="))
        if not equals:
            raise UsageError(f"write ROLE=NAME for a column, such as redshift=z; got {each!r}.")
        if names.setdefault(role.lower(), name) != name:
            raise UsageError(f"the column for {role} is named twice.")
    return names


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _frequencies(given: list[str]) -> dict[str, float] | str:
    try:
        return "equal" if given == ["equal"] else {name: float(n) for name, n in (e.rsplit("=", 1) for e in given)}
    except ValueError:
        raise UsageError("for --frequency, write CLASS=NUMBER once for each class, or equal.") from None


def _shares(text: str) -> list[float]:
    try:
        shares = [float(part) for part in text.replace(",", " ").replace("%", " ").split()]
    except ValueError:
        raise UsageError(f"for --fractions, give numbers parted by commas; got {text!r}.") from None
    if "%" in text and not all(0 < share <= 100 for share in shares):
        raise UsageError(f"for --fractions, percentages lie above 0 and up to 100; got {text!r}.")
    return [share / 100 for share in shares] if "%" in text else shares


def _bins(text: str) -> int | list[float]:
    try:
        return [float(part) for part in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise UsageError(f"for --bins, give their number, or their edges parted by commas; got {text!r}.") from None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("columns", "finetune_columns", "photometry_columns"), _roles),
    **dict.fromkeys(("modalities", "inputs", "spirals", "ellipticals", "augmentations"), _names),
    "bins": _bins,
    "frequencies": _frequencies,
    "fractions": _shares,
    "hdu": lambda hdu: int(hdu) if hdu.isdecimal() else hdu,
}


def keywords(options: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Turn a command's ``locals()``, but for some ``others``, into the keywords of its function.

    The two have the same names, and an option that was left out keeps the function's default.
    """
    given = {name: value for name, value in options.items() if value is not None and name not in others}
    short = [name for name in ("stratified", "permutation") if given.pop(name, False)]
    if short and given.setdefault("protocol", short[0]) != short[-1]:
        raise UsageError("give --stratified or --permutation, not both.")
    return {name: _PARSERS[name](value) if name in _PARSERS else value for name, value in given.items()}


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

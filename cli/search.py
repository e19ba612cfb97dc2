"""fusion similar and fusion outliers"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords

if TYPE_CHECKING:
    import pandas as pd

FIRST_SHOWN = 5
OutOption = Annotated[
    Path,
    typer.Option(metavar="TABLE", help="The ranking: .parquet, .csv, .ecsv, .fits or .vot. A page goes beside it."),
]
TopOption = Annotated[int | None, typer.Option(metavar="N", min=1, help="List only so many. Default: all.")]


class Similar(TyperCommand):
    """A command whose --unlike takes every id up to the next option. Otherwise the second would count as an example."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for each in args:
            follows = spelled[-2:-1] == ["--unlike"] or "".join(spelled[-1:]).startswith("--unlike=")
            spelled += ["--unlike", each] if follows and not each.startswith("-") else [each]
        return super().parse_args(ctx, spelled)


def similar(
    like: Annotated[list[str], typer.Argument(metavar="ID...", help="Examples: ids, or image files.")],
    out: OutOption,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    unlike: Annotated[list[str] | None, typer.Option(metavar="ID...", help="Counter-examples.")] = None,
    top: TopOption = None,
) -> None:
    """Rank the galaxies by their likeness to some examples."""
    table = fusion.similar(**keywords(locals()))
    _say_ranking("Similar", table, out)
    if copies := table.attrs["copies"]:
        typer.echo(f"  Left out as copies of an example: {len(copies):,}.")


def outliers(out: OutOption, workdir: common.WorkdirOption = DEFAULT_WORKDIR, top: TopOption = None) -> None:
    """Rank the galaxies by how odd they are, and set artefacts apart."""
    table = fusion.outliers(**keywords(locals()))
    _say_ranking("Outliers", table, out)
    if not table.attrs["images_checked"]:
        typer.echo("  The source names no images, so artefacts could not be set apart.")
    if artefacts := table.attrs["artefacts"]:
        from fusion.steps.searching import artefacts_of

        kinds = words.tally(reason.partition(":")[0] for reason in artefacts.values())
        typer.echo(f"  Set apart, in {artefacts_of(out)}: {kinds}.")


def _say_ranking(name: str, table: pd.DataFrame, out: Path) -> None:
    from fusion.steps.searching import page_of

    typer.echo(f"{name}: {len(table):,} of {table.attrs['searched']:,} galaxies, in {out}. Cutouts: {page_of(out)}")
    for galaxy, score in zip(table["id"][:FIRST_SHOWN], table["score"], strict=False):
        typer.echo(f"  {galaxy}: {score:.2f}")

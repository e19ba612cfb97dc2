"""fusion fractions"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import common
from fusion.cli.common import DEFAULT_WORKDIR, keywords

if TYPE_CHECKING:
    import pandas as pd


def fractions(
    predictions: Annotated[
        Path, typer.Argument(metavar="PREDICTIONS", show_default=False, help="A table that `fusion predict` wrote.")
    ],
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The fractions: .parquet, .csv, .ecsv, .fits or .vot.")],
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Give them in bins of this column too.")] = None,
    bins: Annotated[
        str | None,
        typer.Option(metavar="N|EDGES", help="So many equally full bins, or edges such as 0,0.05,0.1. Default: 5."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model that made them. Default: the work folder's.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The plot: .png, .pdf or .svg. Default: a PNG beside --out.")
    ] = None,
) -> None:
    """Give class fractions, corrected for the classifier's confusion."""
    _say_fractions(fusion.fractions(**keywords(locals())), out)


def _say_fractions(table: pd.DataFrame, out: Path) -> None:
    about, whole = table.attrs, table.drop_duplicates("class")
    for caution in about["cautions"]:
        typer.echo(caution)
    typer.echo(f"Fractions of {whole['galaxies'].iloc[0]:,} galaxies with 95% intervals, in {out} and {about['plot']}.")
    width = whole["class"].str.len().max()
    for name, row in whole.set_index("class").iterrows():
        interval = f"{row['low']:.3f} to {row['high']:.3f}"
        typer.echo(f"  {name:<{width}}  {row['fraction']:.3f} ({interval}), counted {row['counted']:.3f}")
    if about["by"]:
        sizes = table.drop_duplicates("bin")[1:]
        typer.echo(f"  By {about['by']}: {len(sizes)} bins, of {sizes['galaxies'].min():,} galaxies or more.")
    flagged = "Left out" if about["flagged_left_out"] else "Kept, being no more than ordinary galaxies give"
    remarks = {
        "Left out, as they could not be classified": about["failed"],
        f"Unlike the training set. {flagged}; the intervals allow for either choice": about["flagged"],
        "Shaped the model, so counted by their labels": about["counted_by_label"],
        "Shaped the model and have no label, which widens the intervals": about["in_training"]
        - about["counted_by_label"],
    }
    for remark, count in remarks.items():
        if count:
            typer.echo(f"  {remark}: {count:,}.")
    typer.echo(f"  The model's confusion was measured on {about['calibration_galaxies']:,} galaxies.")

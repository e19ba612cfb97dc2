"""fusion predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords

if TYPE_CHECKING:
    import pandas as pd

# So many predictions are printed one by one.
FEW_PREDICTED = 5
UNLIKE = {"embedding": "junk or an artefact", "compact": "a star", "sky": "another survey or stretch"}


def predict(
    source: common.SourceArgument,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The catalogue: .parquet, .csv, .ecsv, .fits or .vot.")],
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    photometry: common.PhotometryOption = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model folder, or galaxy-zoo. Default: the work folder's.")
    ] = None,
    frequencies: Annotated[
        list[str] | None,
        typer.Option("--frequency", metavar="CLASS=N", help="Your survey's share of a class, for each; or equal."),
    ] = None,
    catalogue: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Ids, positions and other columns for a folder of images.")
    ] = None,
    passes: common.PassesOption = 30,
    coverage: common.CoverageOption = 0.9,
    by_class: common.ByClassOption = False,
    features: common.FeaturesOption = None,
    backbone: common.OfflineBackboneOption = None,
    seed: common.SeedOption = 0,
    sdss: common.SdssOption = False,
    columns: common.ColumnOption = None,
    photometry_columns: common.PhotometryColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Classify new galaxies with a saved model."""
    if model and source.exists():
        common.keep_a_cache(workdir)
    table = fusion.predict(**keywords(locals()))
    _say_predictions(table, out, bool(photometry or sdss))


def _say_values(good: pd.DataFrame, name: str, columns: list[str]) -> None:
    if len(good) > FEW_PREDICTED:
        low, median, high = good[columns[0]].quantile([0.25, 0.5, 0.75])
        typer.echo(f"  {name}: median {median:#.3g}, with quartiles of {low:#.3g} and {high:#.3g}.")
    else:
        for galaxy, value, low, high in good[["id", *columns]].to_numpy():
            typer.echo(f"  {galaxy}: {name} {value:#.3g} ({low:#.3g} to {high:#.3g})")


def _say_predictions(table: pd.DataFrame, out: Path, with_photometry: bool) -> None:
    """Report a catalogue of predictions."""
    good, failed = table[table["failure"] == ""], table[table["failure"] != ""]
    if warning := table.attrs["batch_warning"]:
        typer.echo(f"{warning} The column 'unlike_batch' records this.")
    if table.attrs["coverage"] is None:
        typer.echo("The model was adapted with no labels. It claims no coverage, and the column 'calibrated' is false.")
    typer.echo(f"Predictions: {len(good):,} of {len(table):,} galaxies, in {out}.")
    if quantities := table.attrs.get("quantities"):
        _say_values(good, *next(iter(quantities.items())))
    elif len(good) > FEW_PREDICTED:
        typer.echo(f"  Classes: {words.tally(good['predicted'])}.")
    else:
        for row in good.itertuples():
            flag = ", but it is unlike the training set" if row.unlike_training else ""
            typer.echo(f"  {row.id}: {row.predicted}, with a confidence of {row.confidence:.2f}{flag}")
    typer.echo(f"  Among the galaxies that shaped the model (in_training): {table['in_training'].sum():,}.")
    if len(reasons := good.loc[good["unlike_training"], "unlike_reason"]):
        widest = "the widest intervals" if quantities else "a set of every class"
        typer.echo(f"  Unlike its training set, so given {widest} (unlike_training): {len(reasons):,}.")
        for reason, count in reasons.value_counts().items():
            typer.echo(f"    {count:,} by the test '{reason}', which suggests {UNLIKE[reason]}")
    if cautioned := (table["framing"] != "").sum():
        typer.echo(f"  May not fit the part of the cutout that is read (framing): {cautioned:,}.")
    if with_photometry:
        typer.echo(f"  g−r for {table['g_r'].count():,}, Mr for {table['abs_mag_r'].count():,}.")
    elif "colours" in table.attrs["modalities"]:
        typer.echo("  No colours were used. The model can read them, from --photometry TABLE.")
    words.say_marks(table.attrs)
    common.say_failures(dict(zip(failed["id"], failed["failure"], strict=True)), "the column 'failure'")

"""fusion predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import words
from fusion.cli.common import (
    DEFAULT_WORKDIR,
    ByClassOption,
    ColumnOption,
    CoverageOption,
    PassesOption,
    PhotometryColumnOption,
    PhotometryOption,
    SchedulerOption,
    SdssOption,
    SeedOption,
    SourceArgument,
    WorkdirOption,
    keep_a_cache,
    named_source,
    photometry_names,
    say_failures,
)

if TYPE_CHECKING:
    import pandas as pd

# So many predictions are printed one by one.
FEW_PREDICTED = 5
UNLIKE = {"embedding": "junk or an artefact", "compact": "a star", "sky": "another survey or stretch"}


def _frequencies(given: list[str] | None) -> dict[str, float] | str | None:
    if not given or given == ["equal"]:
        return given[0] if given else None
    try:
        return {name: float(share) for name, share in (each.rsplit("=", 1) for each in given)}
    except ValueError as error:
        raise typer.BadParameter(
            "write CLASS=NUMBER once for each class, or equal", param_hint="--frequency"
        ) from error


def predict(
    source: SourceArgument,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The catalogue: .parquet, .csv, .ecsv, .fits or .vot.")],
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    photometry: PhotometryOption = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model folder. Default: the work folder's.")
    ] = None,
    frequency: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=N", help="Your survey's share of a class, for each; or equal.")
    ] = None,
    passes: PassesOption = 30,
    coverage: CoverageOption = 0.9,
    by_class: ByClassOption = False,
    features: Annotated[Path | None, typer.Option(metavar="FILE.npy", help="For a model of imported features.")] = None,
    backbone: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model's pretrained weights, offline.")
    ] = None,
    seed: SeedOption = 0,
    sdss: SdssOption = False,
    column: ColumnOption = None,
    photometry_column: PhotometryColumnOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Classify new galaxies with a saved model."""
    from fusion.data.photometry import read_photometry
    from fusion.data.sdss import query_sdss
    from fusion.data.sources.binding import require_free
    from fusion.data.storage.layout import MODEL
    from fusion.data.storage.workdir import Workdir
    from fusion.model.saved import SavedModel

    names, frequencies = photometry_names(photometry, photometry_column, sdss), _frequencies(frequency)
    opened = named_source(source, column, workdir)
    require_free(Workdir(workdir), out, source, photometry)
    magnitudes = read_photometry(photometry, names) if photometry and names else photometry
    if model:
        keep_a_cache(workdir)
    if sdss:
        # A missing model is found before SkyServer is asked anything.
        SavedModel.open(model or workdir / MODEL)
        magnitudes = query_sdss(opened, Workdir(workdir).cache_if_made)
    with fusion.on_cluster(scheduler):
        table = fusion.predict(
            opened,
            workdir,
            out=out,
            model=model,
            photometry=magnitudes,
            features=features,
            backbone=backbone,
            passes=passes,
            coverage=coverage,
            by_class=by_class,
            frequencies=frequencies,
            seed=seed,
        )
    _say_predictions(table, out, bool(photometry or sdss))


def _say_predictions(table: pd.DataFrame, out: Path, with_photometry: bool) -> None:
    """Report a catalogue of predictions."""
    good, failed = table[table["failure"] == ""], table[table["failure"] != ""]
    if warning := table.attrs["batch_warning"]:
        typer.echo(f"{warning} The column 'unlike_batch' records this.")
    typer.echo(f"Predictions: {len(good):,} of {len(table):,} galaxies, in {out}.")
    if len(good) > FEW_PREDICTED:
        typer.echo(f"  Classes: {words.tally(good['predicted'])}.")
    else:
        for row in good.itertuples():
            flag = ", but it is unlike the training set" if row.unlike_training else ""
            typer.echo(f"  {row.id}: {row.predicted}, with a confidence of {row.confidence:.2f}{flag}")
    typer.echo(f"  Among the galaxies that shaped the model (in_training): {table['in_training'].sum():,}.")
    if len(reasons := good.loc[good["unlike_training"], "unlike_reason"]):
        typer.echo(f"  Unlike its training set, so given a set of every class (unlike_training): {len(reasons):,}.")
        for reason, count in reasons.value_counts().items():
            typer.echo(f"    {count:,} by the test '{reason}', which suggests {UNLIKE[reason]}")
    if cautioned := (table["framing"] != "").sum():
        typer.echo(f"  May not fit the part of the cutout that is read (framing): {cautioned:,}.")
    if with_photometry:
        typer.echo(f"  g−r for {table['g_r'].count():,}, Mr for {table['abs_mag_r'].count():,}.")
    elif "colours" in table.attrs["modalities"]:
        typer.echo("  No colours were used. The model can read them, from --photometry TABLE.")
    words.say_marks(table.attrs)
    say_failures(dict(zip(failed["id"], failed["failure"], strict=True)), "the column 'failure'")

"""The augmentation study's commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def study(
    source: common.SourceArgument,
    votes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Volunteers' votes. Default: SOURCE's class labels.")
    ] = None,
    schema: common.SchemaOption = None,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    classifiers: common.ClassifiersOption = None,
    augmentations: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as none,flips,rotation+noise. Default: the paper's six.")
    ] = None,
    fractions: Annotated[
        str | None, typer.Option(metavar="LIST", help="Shares of the training set. Default: 0.1,0.25,0.5,1.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Train each cell this many times.")] = 1,
    image_size: Annotated[int, typer.Option(help="Pixels a side that the network sees.")] = 224,
    field: Annotated[
        float, typer.Option(help="The share of a cutout that those pixels span.", show_default="224/424")
    ] = 224 / 424,
    zoom: Annotated[tuple[float, float], typer.Option(metavar="LEAST MOST", help="The random zoom.")] = (1.25, 1.43),
    architecture: Annotated[str, typer.Option(help="Any timm model, trained from scratch.")] = "efficientnet_b0",
    backbone: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="Start from these timm weights.")] = None,
    max_epochs: Annotated[int, typer.Option(help="A cell that gets this far is marked as capped.")] = 1000,
    patience: Annotated[int, typer.Option(help="Stop after this many epochs without a gain.")] = 8,
    batch_size: Annotated[int, typer.Option(help="Images a step.")] = 128,
    learning_rate: Annotated[float, typer.Option(help="AdamW's constant rate.")] = 1e-3,
    min_votes: Annotated[
        int | None, typer.Option(help="Score galaxies with this many volunteers. Default: 34, or 1 for labels.")
    ] = None,
    split: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this split, not a random 80/20.")] = None,
    split_seed: Annotated[int, typer.Option(help="Fixes the split and the nested subsets.")] = 42,
    jobs: Annotated[int, typer.Option(help="Train this many cells at once.")] = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the time, and train nothing.")] = False,
    columns: common.ColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Find which augmentations are worth the time, and whether more labels would help."""
    done = fusion.run_study(**keywords(locals()))
    about = done.about
    parts = ", ".join(f"{count:,} {part}" for part, count in about["galaxies"].items())
    typer.echo(f"Study: {parts} galaxies, with {about['votes']}; {about['without_votes']:,} have no votes.")
    if done.cost is not None:
        _say_cost(done.cost)
    if done.results is not None:
        _say_results(done.results, len(done.trained))
        typer.echo(f"Report: {done.folder / 'report.html'}")
    words.say_marks(about)
    common.say_failures(about["failures"], done.folder / "study.json")


def _say_cost(cost: pd.DataFrame) -> None:
    from fusion.report.study import duration

    for name, (galaxies, epochs, seconds) in cost.iterrows():
        typer.echo(f"  {name}: {galaxies:,.0f} galaxies, about {epochs:.0f} epochs, {duration(seconds)}")
    total = duration(cost["seconds"].sum())
    typer.echo(
        f"{len(cost)} cells to train: about {total} here, one at a time. Early stopping may halve or double that."
        if len(cost)
        else "Every cell is finished."
    )


def _say_results(results: xr.Dataset, trained: int) -> None:
    from fusion.report import study as report
    from fusion.study.findings import findings

    typer.echo(f"Accuracy over all questions ({trained} of {results['epochs'].size} cells trained now):")
    rows = [["", *map(report.percent, results["fraction"].values)], *report.by_cell(results, report.accuracy_entry)]
    width = max(len(row[0]) for row in rows)
    for name, *entries in rows:
        typer.echo(f"  {name:{width}}{''.join(f'{entry:>16}' for entry in entries)}")
    typer.echo(f"  The commonest answer scores {report.baseline(results):.3f}.")
    if results["capped"].any():
        typer.echo("  * Capped by --max-epochs before early stopping. Raise it, and they go on from there.")
    if (results["best_epoch"] == 0).any():
        typer.echo(f"  † {report.UNTRAINED}")
    typer.echo(report.advice(results))
    for finding in findings(results):
        typer.echo(f"  {finding.claim}: {finding.verdict}; {finding.evidence}.")
    for name, curve in report.curves_of(results).items():
        typer.echo(
            f"  More labels, {name or 'all questions'}: {curve.verdict} ({curve.law.gain:+.3f} for twice as many)."
        )


def predict_votes(
    source: common.SourceArgument,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The table to write; its extension names the format.")],
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="A trained cell. Default: the least validation loss.")
    ] = None,
    passes: Annotated[int, typer.Option(help="Dropout passes.")] = 5,
    columns: common.ColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Predict vote fractions for new images with a study's cell."""
    if cell and Path(cell).is_dir():
        common.keep_a_cache(workdir)
    table = fusion.predict_votes(**keywords(locals()))
    failed = table[table["failure"] != ""]
    typer.echo(f"Votes: {len(table) - len(failed):,} galaxies, by the cell {table.attrs['cell']}, in {out}.")
    if seen := table["in_training"].sum():
        typer.echo(f"  {seen:,} of them shaped this cell (column 'in_training'), so do not score it on those.")
    words.say_marks({**table.attrs})
    common.say_failures(dict(zip(failed["id"], failed["failure"], strict=True)), "the column 'failure'")

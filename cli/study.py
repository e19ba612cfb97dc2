"""The augmentation study's commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import words
from fusion.cli.common import (
    DEFAULT_WORKDIR,
    ColumnOption,
    SchedulerOption,
    SourceArgument,
    WorkdirOption,
    keep_a_cache,
    named_source,
    say_failures,
)

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def _shares(text: str) -> list[float]:
    try:
        shares = [float(part) for part in text.replace(",", " ").replace("%", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"give numbers parted by commas; got {text!r}", param_hint="--fractions") from None
    if "%" in text and not all(0 < share <= 100 for share in shares):
        raise typer.BadParameter(f"percentages lie above 0 and up to 100; got {text!r}", param_hint="--fractions")
    return [share / 100 for share in shares] if "%" in text else shares


def study(
    source: SourceArgument,
    votes: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Volunteers' votes. Default: SOURCE's class labels.")
    ] = None,
    schema: Annotated[
        str | None, typer.Option(metavar="gzd5|gz2|FILE", help="The decision tree. Default: the one the votes fit.")
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    classifiers: Annotated[int | None, typer.Option(help="Volunteers a galaxy, for fractions without a total.")] = None,
    augmentations: Annotated[
        str | None, typer.Option(metavar="LIST", help="Such as none,flips,rotation+noise. Default: the paper's six.")
    ] = None,
    fractions: Annotated[str, typer.Option(metavar="LIST", help="Shares of the training set.")] = "0.1,0.25,0.5,1",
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
    column: ColumnOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Find which augmentations are worth the time, and whether more labels would help."""
    with fusion.on_cluster(scheduler):
        done = fusion.run_study(
            named_source(source, column, workdir),
            votes,
            workdir,
            schema=schema,
            classifiers=classifiers,
            augmentations=None if augmentations is None else augmentations.split(","),
            fractions=_shares(fractions),
            seeds=seeds,
            max_epochs=max_epochs,
            min_votes=min_votes,
            backbone=backbone,
            split=split,
            jobs=jobs,
            dry_run=dry_run,
            architecture=architecture,
            image_size=image_size,
            field=field,
            zoom=zoom,
            batch_size=batch_size,
            learning_rate=learning_rate,
            patience=patience,
            split_seed=split_seed,
        )
    about = done.about
    parts = ", ".join(f"{count:,} {part}" for part, count in about["galaxies"].items())
    typer.echo(f"Study: {parts} galaxies, with {about['votes']}; {about['without_votes']:,} have no votes.")
    if done.cost is not None:
        _say_cost(done.cost)
    if done.results is not None:
        _say_results(done.results, len(done.trained))
        typer.echo(f"Report: {done.folder / 'report.html'}")
    words.say_marks(about)
    say_failures(about["failures"], done.folder / "study.json")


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
    source: SourceArgument,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The table to write; its extension names the format.")],
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="A trained cell. Default: the least validation loss.")
    ] = None,
    passes: Annotated[int, typer.Option(help="Dropout passes.")] = 5,
    column: ColumnOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Predict vote fractions for new images with a study's cell."""
    if cell and Path(cell).is_dir():
        keep_a_cache(workdir)
    with fusion.on_cluster(scheduler):
        table = fusion.predict_votes(named_source(source, column, workdir), workdir, cell=cell, out=out, passes=passes)
    failed = table[table["failure"] != ""]
    typer.echo(f"Votes: {len(table) - len(failed):,} galaxies, by the cell {table.attrs['cell']}, in {out}.")
    if seen := table["in_training"].sum():
        typer.echo(f"  {seen:,} of them shaped this cell (column 'in_training'), so do not score it on those.")
    words.say_marks({**table.attrs})
    say_failures(dict(zip(failed["id"], failed["failure"], strict=True)), "the column 'failure'")

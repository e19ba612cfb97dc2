"""Commands that run the whole job."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords
from fusion.cli.conclude import InputsOption, TargetOption, VotesOption

if TYPE_CHECKING:
    from fusion.steps.pipeline import Run


def _finish(done: Run, workdir: Path) -> None:
    tell = {"extract-features": words.say_features, "morphometry": words.say_morphometry, "colours": words.say_colours}
    for name, say in {"finetune": words.say_finetuned, **tell}.items():
        if name in done.results:
            say(done.results[name], workdir)  # type: ignore[operator]
    if done.skipped:
        typer.echo(f"Skipped as unchanged: {', '.join(done.skipped)}.")
    words.say_metrics(done.metrics, workdir)
    if "audit-leakage" in done.results:
        words.say_audit(done.results["audit-leakage"], workdir)
    else:
        typer.echo(f"Audit: {done.audit.verdict}.")
    if "uncertainty" in done.results:
        words.say_uncertainty(done.results["uncertainty"], workdir)
    if done.advice:
        typer.echo(done.advice)
    typer.echo(f"Report: {done.report}")
    raise typer.Exit(common.EXIT_CODES[done.audit.verdict])


def demo(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    galaxies: Annotated[int, typer.Option(min=60, max=200_000, help="How many to simulate.")] = 400,
    backbone: common.BackboneOption = common.DEFAULT_BACKBONE,
) -> None:
    """Run the whole job on simulated galaxies."""
    _finish(fusion.demo(**keywords(locals())), workdir)


def run(
    source: common.SourceArgument,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    photometry: common.PhotometryOption = None,
    sdss: common.SdssOption = False,
    backbone: common.BackboneOption = None,
    pooling: common.PoolingOption = None,
    precision: common.PrecisionOption = None,
    views: common.ViewsOption = None,
    finetune: Annotated[bool, typer.Option("--finetune", help="Train the backbone on your labels first.")] = False,
    inputs: InputsOption = None,
    votes: VotesOption = None,
    schema: common.SchemaOption = None,
    classifiers: common.ClassifiersOption = None,
    target: TargetOption = None,
    cv: common.FoldsOption = None,
    seed: common.SeedOption = None,
    columns: common.ColumnOption = None,
    photometry_columns: common.PhotometryColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Run the whole job on your galaxies, skipping what is unchanged. Options stay as they were last given."""
    _finish(fusion.run(**keywords(locals())), workdir)

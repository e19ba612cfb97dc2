"""Commands that run the whole job."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.audit.findings import EXIT_CODES
from fusion.cli import words
from fusion.cli.common import (
    DEFAULT_BACKBONE,
    DEFAULT_WORKDIR,
    BackboneOption,
    ColumnOption,
    FoldsOption,
    PhotometryColumnOption,
    PhotometryOption,
    PoolingOption,
    PrecisionOption,
    SchedulerOption,
    SdssOption,
    SeedOption,
    SourceArgument,
    ViewsOption,
    WorkdirOption,
    named_source,
    photometry_names,
)

if TYPE_CHECKING:
    from fusion.steps.pipeline import Run


def _finish(done: Run, workdir: Path) -> None:
    tell = {"extract-features": words.say_features, "morphometry": words.say_morphometry, "colours": words.say_colours}
    for name, say in tell.items():
        if name in done.results:
            say(done.results[name], workdir)  # type: ignore[operator]
    if done.skipped:
        typer.echo(f"Skipped as unchanged: {', '.join(done.skipped)}.")
    words.say_metrics(done.metrics, workdir)
    if "audit-leakage" in done.results:
        words.say_audit(done.results["audit-leakage"], workdir)
    else:
        typer.echo(f"Audit: {done.audit['verdict']}.")
    if "uncertainty" in done.results:
        words.say_uncertainty(done.results["uncertainty"], workdir)
    typer.echo(f"Report: {done.report}")
    raise typer.Exit(EXIT_CODES[done.audit["verdict"]])


def demo(
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    galaxies: Annotated[int, typer.Option(min=60, max=200_000, help="How many to simulate.")] = 400,
    backbone: BackboneOption = DEFAULT_BACKBONE,
) -> None:
    """Run the whole job on simulated galaxies."""
    _finish(fusion.demo(workdir, galaxies=galaxies, backbone=backbone), workdir)


def run(
    source: SourceArgument,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    photometry: PhotometryOption = None,
    sdss: SdssOption = False,
    backbone: BackboneOption = None,
    pooling: PoolingOption = None,
    precision: PrecisionOption = None,
    views: ViewsOption = None,
    cv: FoldsOption = None,
    seed: SeedOption = None,
    column: ColumnOption = None,
    photometry_column: PhotometryColumnOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Run the whole job on your galaxies, skipping what is unchanged. Options stay as they were last given."""
    names = photometry_names(photometry, photometry_column, sdss)
    with fusion.on_cluster(scheduler):
        done = fusion.run(
            named_source(source, column, workdir),
            workdir,
            photometry=photometry,
            photometry_columns=names,
            sdss=sdss,
            backbone=backbone,
            pooling=pooling,
            precision=precision,
            views=views,
            cv=cv,
            seed=seed,
        )
    _finish(done, workdir)

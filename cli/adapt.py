"""fusion adapt"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords

if TYPE_CHECKING:
    from fusion.steps.adaptation import Adaptation


def adapt(
    source: common.SourceArgument,
    model: Annotated[Path, typer.Option(metavar="DIR", help="The old model's folder, or galaxy-zoo.")],
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    photometry: common.PhotometryOption = None,
    sdss: common.SdssOption = False,
    votes: Annotated[Path | None, typer.Option(metavar="TABLE", help="Votes on SOURCE, for a model of votes.")] = None,
    schema: common.SchemaOption = None,
    classifiers: common.ClassifiersOption = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The true values, for a model of a number. Default: its own.")
    ] = None,
    features: common.FeaturesOption = None,
    backbone: common.OfflineBackboneOption = None,
    seed: common.SeedOption = 42,
    columns: common.ColumnOption = None,
    photometry_columns: common.PhotometryColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Move a model to a new survey, with as many labels as SOURCE has."""
    done = fusion.adapt(**keywords(locals()))
    _say_adaptation(done, workdir)
    if done.audit and done.audit.verdict == "leak":
        raise typer.Exit(common.EXIT_CODES["leak"])


def _say_adaptation(done: Adaptation, workdir: Path) -> None:
    from fusion.report.adaptation import before_words, change_words

    typer.echo("\n".join(change_words(vars(done.shift), done.dropped)))
    if done.metrics is None:
        if done.softened:
            typer.echo(
                "Mean confidence is lowered from {before:.2f} to {after:.2f}, a rough estimate of the accuracy here "
                "that uses no labels.".format(**done.softened)
            )
        typer.echo(
            f"Model: in {done.model}. With no labels it is not calibrated for this survey, and claims no coverage: its "
            "predictions rule nothing out, and their column 'calibrated' is false.\n"
            "Label about 100 galaxies, drawn at random, and run this command again."
        )
        return
    assert done.audit
    assert done.uncertainty
    words.say_metrics(done.metrics, workdir)
    if before := before_words(done.metrics):
        typer.echo(f"  {before}")
    words.say_audit(done.audit, workdir)
    words.say_uncertainty(done.uncertainty, workdir)
    typer.echo(f"Report: {done.report}")

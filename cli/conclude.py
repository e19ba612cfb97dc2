"""Commands that train a model and draw conclusions from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords
from fusion.data.storage import layout

LeakageOption = Annotated[bool, typer.Option("--allow-leakage", help="Score anyway, marking every output as leaking.")]
InputsOption = Annotated[
    str | None,
    typer.Option(
        metavar="LIST", help="Columns of numbers in the catalogue for the net to read, as in logmass,sersic_n."
    ),
]
VotesOption = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="Predict these volunteers' vote fractions, not the labels.")
]
TargetOption = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Predict this column of numbers, not the labels. '' goes back to them."),
]


def train(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    protocol: common.ProtocolOption = None,
    stratified: common.StratifiedOption = False,
    permutation: common.PermutationOption = False,
    split: common.SplitOption = None,
    cv: common.FoldsOption = None,
    modalities: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Any of image,morphometry,colours,inputs,light. Default: all that suit."),
    ] = None,
    inputs: InputsOption = None,
    votes: VotesOption = None,
    schema: common.SchemaOption = None,
    classifiers: common.ClassifiersOption = None,
    target: TargetOption = None,
    seed: common.SeedOption = 42,
    allow_leakage: LeakageOption = False,
) -> None:
    """Train and calibrate the fusion net. A score that would leak is refused."""
    metrics = fusion.train(**keywords(locals()))
    words.say_metrics(metrics, workdir)


def audit_leakage(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    finetune_split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The backbone's split: CSV, .npz or .npy.")
    ] = None,
    fusion_split: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The split that the score comes from.")
    ] = None,
    source: Annotated[Path | None, typer.Option(help="The splits' galaxies, to compare positions and pixels.")] = None,
    finetune_source: Annotated[
        Path | None, typer.Option(help="The backbone's galaxies, if from another source.")
    ] = None,
    scaler_rows: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The galaxies scalers were fitted on.")
    ] = None,
    calibration_rows: Annotated[Path | None, typer.Option(metavar="FILE", help="The galaxies that calibrated.")] = None,
    columns: common.ColumnOption = None,
    finetune_columns: Annotated[
        list[str] | None,
        typer.Option("--finetune-column", metavar="ROLE=NAME", help="As --column, for --finetune-source."),
    ] = None,
) -> None:
    """Look for leakage in a work folder, or in anyone's two splits."""
    audit = fusion.audit_leakage(**keywords(locals()))
    words.say_audit(audit, workdir)
    raise typer.Exit(common.EXIT_CODES[audit.verdict])


def uncertainty(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    passes: common.PassesOption = 30,
    coverage: common.CoverageOption = 0.9,
    by_class: common.ByClassOption = False,
    seed: common.SeedOption = 0,
) -> None:
    """Give held-out galaxies uncertainties and sets, and write the report."""
    result = fusion.estimate_uncertainty(**keywords(locals()))
    words.say_uncertainty(result, workdir)
    words.say_marks(result.summary)
    typer.echo(f"Report: {workdir / layout.REPORT}")


def ablate(
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    seeds: Annotated[int, typer.Option(help="How many times to repeat.")] = 3,
    cv: Annotated[
        int | None, typer.Option(metavar="K", help="Folds. Default: 5, or the test set if fine-tuned.")
    ] = None,
    split: common.SplitOption = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="LIST", help="Columns of the catalogue to compare. Default: the model's.")
    ] = None,
    colour_blind: Annotated[bool, typer.Option(help="Add a greyscale model; this costs one extraction.")] = True,
    spirals: Annotated[str | None, typer.Option(metavar="LIST", help="The spiral classes. Default: by name.")] = None,
    ellipticals: Annotated[str | None, typer.Option(metavar="LIST", help="The elliptical classes.")] = None,
    allow_leakage: LeakageOption = False,
) -> None:
    """Find out whether fusion helped: every combination of inputs, paired."""
    result = fusion.ablate(**keywords(locals()))
    typer.echo(result["design"])
    (_say_errors if "by_quantity" in result else _say_accuracies)(result)
    typer.echo("\n".join(result["conclusions"]))
    words.say_marks(result)


def _say_errors(result: Mapping[str, Any]) -> None:
    from fusion.report.quantities import figures_of

    wide = max(map(len, result["variants"])) + 2
    typer.echo(f"  {'inputs':{wide}}{'RMSE':34}less than with the image alone by")
    for name, scores in result["variants"].items():
        rmse, gain = ("{} ({})".format(*figures_of(scores, *each)) for each in (("rmse", ""), ("gain", "+")))
        typer.echo(f"  {name:{wide}}{rmse:34}{gain}")
    typer.echo(f"  {'chance':{wide}}{scores['rmse_chance']:#.3g}")


def _say_accuracies(result: Mapping[str, Any]) -> None:
    from fusion.report.page import stacked

    groups = result["colour_groups"]
    recalls = "".join(f"  {count} {group.replace('_', ' ')}".ljust(22) for group, count in groups.items())
    wide = max(map(len, result["variants"])) + 2
    typer.echo(f"  {'inputs':{wide}}{'balanced accuracy':25}{'gain over image':27}{recalls}".rstrip())
    for name, scores in result["variants"].items():
        recalls = "".join(f"  {scores[group]:<20.3f}" for group in groups)
        accuracy = "{} ({})".format(*stacked(scores, "balanced_accuracy"))
        typer.echo(f"  {name:{wide}}{accuracy:25}{words.score(scores, 'gain', '+'):27}{recalls}".rstrip())
    recalls = "".join(f"  {scores[f'{group}_chance']:<20.3f}" for group in groups)
    typer.echo(f"  {'chance':{wide}}{scores['balanced_accuracy_chance']:<52.3f}{recalls}".rstrip())

"""Commands that train a model and draw conclusions from it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fusion
from fusion.audit.findings import EXIT_CODES
from fusion.cli import words
from fusion.cli.common import (
    DEFAULT_WORKDIR,
    ByClassOption,
    ColumnOption,
    CoverageOption,
    FoldsOption,
    PassesOption,
    PermutationOption,
    SeedOption,
    SplitOption,
    StratifiedOption,
    WorkdirOption,
    named_source,
    protocol,
)
from fusion.data.storage import layout

LeakageOption = Annotated[bool, typer.Option("--allow-leakage", help="Score anyway, marking every output as leaking.")]


def _names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def train(
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    stratified: StratifiedOption = False,
    permutation: PermutationOption = False,
    split: SplitOption = None,
    cv: FoldsOption = None,
    modalities: Annotated[
        str | None, typer.Option(metavar="LIST", help="Any of image,morphometry,colours. Default: all that are there.")
    ] = None,
    seed: SeedOption = 42,
    allow_leakage: LeakageOption = False,
) -> None:
    """Train and calibrate the fusion net. A score that would leak is refused."""
    metrics = fusion.train(
        workdir,
        protocol=protocol(stratified, permutation),
        split=split,
        cv=cv,
        modalities=_names(modalities),
        seed=seed,
        allow_leakage=allow_leakage,
    )
    words.say_metrics(metrics, workdir)


def audit_leakage(
    workdir: WorkdirOption = DEFAULT_WORKDIR,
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
    column: ColumnOption = None,
    finetune_column: Annotated[
        list[str] | None, typer.Option(metavar="ROLE=NAME", help="As --column, for --finetune-source.")
    ] = None,
) -> None:
    """Look for leakage in a work folder, or in anyone's two splits."""
    if (column and not source) or (finetune_column and not finetune_source):
        raise typer.BadParameter("--column needs --source, and --finetune-column needs --finetune-source")
    sources: dict[str, Any] = {
        "source": source and named_source(source, column, workdir),
        "finetune_source": finetune_source and named_source(finetune_source, finetune_column, workdir),
    }
    audit = fusion.audit_leakage(
        workdir,
        finetune_split=finetune_split,
        fusion_split=fusion_split,
        scaler_rows=scaler_rows,
        calibration_rows=calibration_rows,
        **sources,
    )
    words.say_audit(audit, workdir)
    raise typer.Exit(EXIT_CODES[audit.verdict])


def uncertainty(
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    passes: PassesOption = 30,
    coverage: CoverageOption = 0.9,
    by_class: ByClassOption = False,
    seed: SeedOption = 0,
) -> None:
    """Give held-out galaxies uncertainties and sets, and write the report."""
    from fusion.data.storage.stores import read_json

    result = fusion.estimate_uncertainty(workdir, passes=passes, coverage=coverage, by_class=by_class, seed=seed)
    words.say_uncertainty(result, workdir)
    words.say_marks(read_json(workdir / layout.METRICS))
    typer.echo(f"Report: {workdir / layout.REPORT}")


def ablate(
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    seeds: Annotated[int, typer.Option(help="How many times to repeat.")] = 3,
    cv: Annotated[
        int | None, typer.Option(metavar="K", help="Folds. Default: 5, or the test set if fine-tuned.")
    ] = None,
    split: SplitOption = None,
    colour_blind: Annotated[bool, typer.Option(help="Add a greyscale model; this costs one extraction.")] = True,
    spirals: Annotated[str | None, typer.Option(metavar="LIST", help="The spiral classes. Default: by name.")] = None,
    ellipticals: Annotated[str | None, typer.Option(metavar="LIST", help="The elliptical classes.")] = None,
    allow_leakage: LeakageOption = False,
) -> None:
    """Find out whether fusion helped: every combination of inputs, paired."""
    from fusion.report.page import stacked

    result = fusion.ablate(
        workdir,
        seeds=seeds,
        cv=cv,
        split=split,
        colour_blind=colour_blind,
        spirals=_names(spirals),
        ellipticals=_names(ellipticals),
        allow_leakage=allow_leakage,
    )
    groups = result["colour_groups"]
    typer.echo(result["design"])
    recalls = "".join(f"  {count} {group.replace('_', ' ')}".ljust(22) for group, count in groups.items())
    typer.echo(f"  {'inputs':31}{'balanced accuracy':25}{'gain over image':27}{recalls}".rstrip())
    for name, scores in result["variants"].items():
        recalls = "".join(f"  {scores[group]:<20.3f}" for group in groups)
        accuracy = "{} ({})".format(*stacked(scores, "balanced_accuracy"))
        typer.echo(f"  {name:31}{accuracy:25}{words.score(scores, 'gain', '+'):27}{recalls}".rstrip())
    recalls = "".join(f"  {scores[f'{group}_chance']:<20.3f}" for group in groups)
    typer.echo(f"  {'chance':31}{scores['balanced_accuracy_chance']:<52.3f}{recalls}".rstrip())
    typer.echo("\n".join(result["conclusions"]))
    words.say_marks(result)

"""Commands that prepare a model's inputs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import fusion
from fusion.cli import words
from fusion.cli.common import (
    DEFAULT_BACKBONE,
    DEFAULT_WORKDIR,
    BackboneOption,
    ColumnOption,
    PermutationOption,
    PhotometryColumnOption,
    PhotometryOption,
    PoolingOption,
    PrecisionOption,
    SchedulerOption,
    SdssOption,
    SeedOption,
    SourceArgument,
    SplitOption,
    StratifiedOption,
    ViewsOption,
    WorkdirOption,
    named_source,
    photometry_names,
    protocol,
    say_failures,
)
from fusion.data.storage import layout


def split(
    source: SourceArgument,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    stratified: StratifiedOption = False,
    permutation: PermutationOption = False,
    seed: SeedOption = 42,
    grouping: Annotated[bool, typer.Option(help="Keep rows that are the same galaxy on one side.")] = True,
    out: Annotated[Path | None, typer.Option(help="Write this file, and leave the work folder alone.")] = None,
    column: ColumnOption = None,
) -> None:
    """Split galaxies 70/15/15 into train, val and test."""
    chosen = protocol(stratified, permutation) or "stratified"
    opened = named_source(source, column, workdir)
    parts = fusion.make_split(opened, workdir, protocol=chosen, seed=seed, grouping=grouping, out=out)
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in ("train", "val", "test"))
    typer.echo(f"Split: {counts} ({chosen}), in {out or workdir / layout.SPLIT}.")


def finetune(
    source: SourceArgument,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    model: Annotated[
        Literal["dinov2", "efficientnet-b0", "simple-cnn", "transformers"], typer.Option(help="What to train.")
    ] = "dinov2",
    split: SplitOption = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="Start from these weights.")] = None,
    method: Annotated[
        Literal["last", "lora", "full"],
        typer.Option(help="Train DINOv2's last blocks, low-rank updates, or all of it."),
    ] = "last",
    blocks: Annotated[int, typer.Option(help="How many blocks --method last trains.")] = 4,
    epochs: Annotated[int | None, typer.Option(help="The most epochs. Default: the model's own.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak learning rate. Default: the model's own.")
    ] = None,
    batch_size: Annotated[int, typer.Option(help="Images a step.")] = 16,
    pooling: PoolingOption = None,
    seed: SeedOption = 42,
    workers: Annotated[int | None, typer.Option(min=0, help="Loader processes; the result is the same.")] = None,
    column: ColumnOption = None,
) -> None:
    """Fine-tune DINOv2 or train a CNN, recording every galaxy it sees."""
    done = fusion.finetune(
        named_source(source, column, workdir),
        workdir,
        backbone=backbone,
        split=split,
        workers=workers,
        model=model,
        method=method,
        blocks=blocks,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        pooling=pooling,
        seed=seed,
    )
    record = done.record
    typer.echo(f"Backbone: {model}, epoch {record['best_epoch']} of {len(record['history']) - 1}, in {done.folder}.")
    if test := record["test"]:
        typer.echo(
            f"  On {test['galaxies']:,} test galaxies: balanced accuracy {words.score(test, 'balanced_accuracy')}"
        )
    if left_out := record["test_left_out_as_seen"]:
        typer.echo(f"  {left_out:,} test galaxies have shaped this backbone, and were not scored.")
    words.say_marks({**record, "leakage": "unverifiable" if record["doubt"] else "clean"})
    say_failures(record["failures"], done.folder / "backbone.json")
    typer.echo(f"Next: fusion extract-features {source} --backbone {done.folder} -w {workdir}")


def extract_features(
    source: SourceArgument,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    backbone: BackboneOption = DEFAULT_BACKBONE,
    pooling: PoolingOption = None,
    precision: PrecisionOption = "auto",
    views: ViewsOption = 1,
    greyscale: Annotated[bool, typer.Option("--greyscale", help="Hide colour from the backbone and the net.")] = False,
    imported: Annotated[
        Path | None,
        typer.Option("--import", metavar="FILE.npy", help="Store your own embeddings, a row for each row of SOURCE."),
    ] = None,
    column: ColumnOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Embed every galaxy, computing only what is not cached."""
    opened = named_source(source, column, workdir)
    if imported:
        done = fusion.import_features(opened, imported, workdir)
    else:
        with fusion.on_cluster(scheduler):
            done = fusion.extract_features(
                opened,
                workdir,
                backbone=backbone,
                pooling=pooling,
                precision=precision,
                views=views,
                greyscale=greyscale,
            )
    words.say_features(done, workdir)


def colours(
    source: SourceArgument,
    photometry: PhotometryOption = None,
    sdss: SdssOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    match: Annotated[
        Literal["auto", "id", "sky"], typer.Option(help="auto is on the sky if both tables have positions.")
    ] = "auto",
    radius: Annotated[float, typer.Option(help="The match radius in arcseconds.")] = 2.0,
    column: ColumnOption = None,
    photometry_column: PhotometryColumnOption = None,
) -> None:
    """Add g−r, u−r and Mr from a table of photometry, or from SDSS."""
    if not (sdss or photometry):
        raise typer.BadParameter("give either --photometry TABLE or --sdss")
    names = photometry_names(photometry, photometry_column, sdss)
    done = fusion.add_colours(
        named_source(source, column, workdir),
        photometry,
        workdir,
        match=match,
        radius_arcsec=radius,
        column_names=names,
        sdss=sdss,
    )
    words.say_colours(done, workdir)

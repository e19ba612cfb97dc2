"""Commands that prepare a model's inputs."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords
from fusion.data.storage import layout


def split(
    source: common.SourceArgument,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    protocol: common.ProtocolOption = None,
    stratified: common.StratifiedOption = False,
    permutation: common.PermutationOption = False,
    seed: common.SeedOption = 42,
    grouping: Annotated[
        bool, typer.Option(help="Keep all rows of one galaxy in the same training, validation or test set.")
    ] = True,
    out: Annotated[Path | None, typer.Option(help="Write this file, and leave the work folder alone.")] = None,
    columns: common.ColumnOption = None,
) -> None:
    """Split galaxies 70/15/15 into train, val and test."""
    parts = fusion.make_split(**keywords(locals()))
    counts = ", ".join(f"{(parts == part).sum():,} {part}" for part in ("train", "val", "test"))
    typer.echo(f"Split: {counts}, in {out or workdir / layout.SPLIT}.")


def finetune(
    source: common.SourceArgument,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    model: Annotated[
        Literal["dinov2", "fast", "efficientnet-b0", "simple-cnn", "transformers"] | None,
        typer.Option(help="What to train. Default: what fits --backbone, or else dinov2."),
    ] = None,
    split: common.SplitOption = None,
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
    batch_size: Annotated[int | None, typer.Option(help="Images a step. Default: the model's own.")] = None,
    pooling: common.PoolingOption = None,
    seed: common.SeedOption = 42,
    workers: Annotated[int | None, typer.Option(min=0, help="Loader processes; the result is the same.")] = None,
    columns: common.ColumnOption = None,
) -> None:
    """Fine-tune a backbone or train a CNN, recording every galaxy it sees."""
    done = fusion.finetune(**keywords(locals()))
    words.say_finetuned(done, workdir)
    typer.echo(f"Next: fusion extract-features {source} --backbone {done.folder} -w {workdir}")


def extract_features(
    source: common.SourceArgument,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    backbone: common.BackboneOption = common.DEFAULT_BACKBONE,
    pooling: common.PoolingOption = None,
    precision: common.PrecisionOption = "auto",
    views: common.ViewsOption = 1,
    greyscale: Annotated[bool, typer.Option("--greyscale", help="Hide colour from the backbone and the net.")] = False,
    features: Annotated[
        Path | None,
        typer.Option("--features", "--import", metavar="FILE.npy", help="Store your own embeddings, a row a galaxy."),
    ] = None,
    columns: common.ColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Embed every galaxy, computing only what is not cached."""
    options = keywords(locals())
    if features:
        done = fusion.import_features(source, workdir, features=features, columns=options.get("columns"))
    else:
        done = fusion.extract_features(**options)
    words.say_features(done, workdir)


def colours(
    source: common.SourceArgument,
    photometry: common.PhotometryOption = None,
    sdss: common.SdssOption = False,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    match: Annotated[
        Literal["auto", "id", "sky"], typer.Option(help="auto is on the sky if both tables have positions.")
    ] = "auto",
    radius_arcsec: Annotated[float, typer.Option("--radius-arcsec", "--radius", help="The match radius.")] = 2.0,
    columns: common.ColumnOption = None,
    photometry_columns: common.PhotometryColumnOption = None,
) -> None:
    """Add g−r, u−r and Mr from a table of photometry, or from SDSS."""
    done = fusion.add_colours(**keywords(locals()))
    words.say_colours(done, workdir)

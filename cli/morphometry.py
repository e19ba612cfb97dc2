"""fusion morphometry"""

from typing import Annotated

import typer

import fusion
from fusion.cli import common, words
from fusion.cli.common import DEFAULT_WORKDIR, keywords


def morphometry(
    source: common.SourceArgument,
    workdir: common.WorkdirOption = DEFAULT_WORKDIR,
    band: Annotated[
        str | None, typer.Option(help="The band, by name or number from 0. Default: r, or the middle one.")
    ] = None,
    hdu: Annotated[str | None, typer.Option(help="The FITS extension, by name or number.")] = None,
    invert: Annotated[bool, typer.Option("--invert", help="Undo the stretch of Legacy Survey pictures.")] = False,
    weight_kind: Annotated[
        str, typer.Option(help="What weight files hold: sigma, variance, inverse-variance, or auto to tell by the sky.")
    ] = "auto",
    gain: Annotated[float | None, typer.Option(help="Electrons per unit of a FITS image, for photon noise.")] = None,
    resamples: Annotated[int, typer.Option(help="Add error bars from this many noise draws; 30 is ample.")] = 0,
    seed: common.SeedOption = 0,
    extended: Annotated[
        bool, typer.Option("--extended", help="Add statmorph's Sérsic fit, MID and shape asymmetry (far slower).")
    ] = False,
    join_companions: Annotated[
        bool, typer.Option("--join-companions", help="Measure a galaxy and a companion that it touches as one.")
    ] = False,
    save_masks: Annotated[
        bool, typer.Option("--save-masks", help="Also write each galaxy's masks as FITS, for GALFIT or statmorph.")
    ] = False,
    panel: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only draw this galaxy's diagnostic panel. Repeatable.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes to use. Default: one a core.")] = None,
    columns: common.ColumnOption = None,
    scheduler: common.SchedulerOption = None,
) -> None:
    """Measure concentration, asymmetry, smoothness, Gini and M20."""
    if not panel:
        words.say_morphometry(fusion.measure_morphometry(**keywords(locals(), "panel")), workdir)
        return
    options = keywords(locals(), "source", "workdir", "panel", "save_masks", "workers", "scheduler")
    from fusion.report.panel import write_panels

    named = options.pop("columns", None)
    settings = fusion.MorphometrySettings(**options)
    for path in write_panels(source, panel, workdir, settings=settings, columns=named, save_masks=save_masks):
        typer.echo(f"Wrote {path}")

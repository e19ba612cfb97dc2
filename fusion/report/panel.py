"""A diagnostic panel for one galaxy: its segmentation, apertures and residuals."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import ndimage

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import FusionError, GalaxyError, examples
from fusion.data.images.lights import CLASSES
from fusion.data.sources.binding import Columns, open_job
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.atomic import atomic_path
from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.cutouts import cutout_scene, load, naming, pixel_kind
from fusion.morphometry.engine import Analysis, analyse
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.masks import masks_file, write_masks
from fusion.morphometry.radii import PETROSIAN_EXTENT
from fusion.morphometry.rendering import require_invertible
from fusion.morphometry.result import STATISTICS
from fusion.morphometry.scene import Scene
from fusion.morphometry.settings import DEFAULTS, MorphometrySettings
from fusion.morphometry.smoothness import BOXCAR_FRACTION, clumps

SYMBOLS = dict(zip(STATISTICS, ("C", "A", "S", "Gini", "M20"), strict=True))
OWNER_COLOURS = "#56b4e9", "#d55e00", "#f0e442", "black"


def write_panels(
    source: str | Path | Source,
    ids: Sequence[str],
    workdir: str | Path = layout.DEFAULT_WORKDIR,
    *,
    settings: MorphometrySettings = DEFAULTS,
    columns: Columns = None,
    save_masks: bool = False,
) -> list[Path]:
    """Draw ``panels/ID.png`` in the work folder for each id, with its masks if asked, and return the paths."""
    paths = []
    with open_job(source, workdir, columns) as (folder, opened):
        galaxies = {galaxy.id: galaxy for galaxy in opened.galaxies()}
        if unknown := [name for name in ids if name not in galaxies]:
            raise FusionError(
                f"{opened.path}: no galaxy has id {examples(unknown)}. Ids look like {examples(galaxies)}."
            )
        if settings.invert:
            require_invertible(list(galaxies.values()))
        for name in ids:
            with naming(galaxies[name]):
                cutout = load(galaxies[name], settings)
                try:
                    scene = cutout_scene(cutout, settings)
                except UnmeasurableError as error:
                    raise GalaxyError("no source was found at the target's position") from error
            title = f"{name}{' (simulated)' if opened.simulated else ''}"
            figure = plot_panel(scene, title, pixel_kind(cutout, settings))
            paths.append(folder / layout.PANELS / f"{quote(name, safe='+')}.png")
            with atomic_path(paths[-1]) as partial:
                figure.savefig(partial, format="png", dpi=110)
            if save_masks:
                paths.append(write_masks(folder.path, name, masks_file(cutout, scene)))
    return paths


def plot_panel(scene: Scene, title: str = "", kind: str = "linear") -> Figure:
    """Show what a scene's statistics were measured on. ``kind`` is its kind of pixels."""
    analysis = analyse(scene)
    stamp, result = analysis.stamp, analysis.result()
    figure = Figure(figsize=(17, 4.5), layout="constrained")
    whole, owners, apertures, rotated, clumpy = figure.subplots(1, 5)
    origin: Literal["lower", "upper"] = "lower" if kind == "linear" else "upper"
    top = float(np.abs(stamp.pixels[stamp.source]).max()) or 1.0
    softening = top if kind == "display" else max(2 * np.nan_to_num(result.sky_sigma), top / 1000)

    def show(axes: Axes, image: FloatArray, hidden: BoolArray) -> None:
        high = math.asinh(top / softening)
        axes.imshow(np.arcsinh(image / softening), cmap="gray", vmin=-0.08 * high, vmax=high, origin=origin)
        axes.imshow(hidden[..., None] * np.array([1, 0.15, 0.1, 0.4]), origin=origin)

    observed = scene.image if scene.crowding is None or scene.crowding.observed is None else scene.crowding.observed
    show(whole, np.nan_to_num(observed), scene.ignored())
    if (blended := scene.blended() & ~scene.ignored()).any():
        _outline(whole, blended, "orange", "restored")
    _draw_owners(owners, scene, origin)
    _outline(whole, scene.segmap == scene.label, "lime", "target")
    if stamp.sky_box is not None:
        y, x = (outer.start + inner.start - 0.5 for outer, inner in zip(stamp.box, stamp.sky_box, strict=True))
        whole.add_patch(patches.Rectangle((x, y), len(stamp.sky), len(stamp.sky), fill=False, ec="w", label="sky box"))
    show(apertures, stamp.pixels, ~stamp.valid)
    if analysis.segment is not None:
        _outline(apertures, analysis.segment, "lime", "Gini segment")
    if analysis.ellipse is not None and "rpetro_circ" in analysis.values:
        _draw_apertures(apertures, analysis, analysis.ellipse)
        _draw_residuals(rotated, clumpy, analysis, analysis.ellipse)
        reach = 1.1 * np.nanmax([PETROSIAN_EXTENT * result.rpetro_circ, result.rpetro_ellip])
        x, y, up = analysis.ellipse.x, analysis.ellipse.y, reach if origin == "lower" else -reach
        for axes in (apertures, rotated, clumpy):
            axes.set(xlim=(x - reach, x + reach), ylim=(y - up, y + up), aspect="equal")

    titles = (
        "As observed (masked in red)",
        "Whose light",
        "As measured",
        "Image − image turned by 180°",
        "Light above the boxcar mean",
    )
    for axes, text in zip(figure.axes, titles, strict=True):
        axes.set(title=text, xticks=[], yticks=[])
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower left", fontsize="x-small", facecolor="0.15", labelcolor="w", ncols=2)
    values = "    ".join(
        f"{SYMBOLS[name]} = {getattr(result, name):.3f}" if flag == Flag.OK else f"{SYMBOLS[name]}: {flag}"
        for name, flag in result.flags.items()
    )
    figure.suptitle(f"{title}    {values}", parse_math=False)
    cautions = ", ".join(sorted(result.cautions)) or "none"
    figure.supxlabel(f"Pixels: {kind}.  S/N a pixel: {result.sn_per_pixel:.1f}.  Cautions: {cautions}.", size="medium")
    return figure


def _draw_owners(axes: Axes, scene: Scene, origin: Literal["lower", "upper"]) -> None:
    if scene.crowding is None:
        axes.text(0.5, 0.5, "The U-Net was not used", ha="center", transform=axes.transAxes)
        axes.set_aspect("equal")
        return
    box, _ = scene.crowding.lights.window.overlap(scene.image.shape)
    colours = np.array([to_rgb(colour) for colour in OWNER_COLOURS])
    axes.imshow((np.moveaxis(scene.crowding.probabilities()[:, *box], 0, -1) @ colours).clip(0, 1), origin=origin)
    for name, colour in zip(CLASSES[:-1], OWNER_COLOURS, strict=False):
        axes.plot([], [], "s", color=colour, label=name)


def _outline(axes: Axes, region: BoolArray, colour: str, label: str) -> None:
    if not region.all():
        axes.contour(region, [0.5], colors=colour, linewidths=0.8)
    axes.plot([], [], color=colour, linewidth=0.8, label=label)


def _ring(axes: Axes, ellipse: Ellipse, radius: float, colour: str, label: str = "") -> None:
    size = 2 * radius, 2 * radius / ellipse.elongation
    centre, angle = (ellipse.x, ellipse.y), math.degrees(ellipse.angle)
    axes.add_patch(patches.Ellipse(centre, *size, angle=angle, fill=False, ec=colour, lw=0.9, label=label))


def _draw_apertures(axes: Axes, analysis: Analysis, ellipse: Ellipse) -> None:
    for name, colour in (("r20", "red"), ("r80", "orange"), ("rpetro_circ", "cyan"), ("rpetro_ellip", "violet")):
        if name in analysis.values:
            shape = ellipse if name == "rpetro_ellip" else Ellipse(ellipse.x, ellipse.y)
            _ring(axes, shape, analysis.values[name], colour, f"{name} {analysis.values[name]:.1f} px")


def _draw_residuals(rotated: Axes, clumpy: Axes, analysis: Analysis, ellipse: Ellipse) -> None:
    stamp, centre, radius = analysis.stamp, Ellipse(ellipse.x, ellipse.y), analysis.values["rpetro_circ"]
    turn = {"matrix": -np.eye(2), "offset": (2 * centre.y, 2 * centre.x), "mode": "grid-constant"}
    both = stamp.valid & ndimage.affine_transform(stamp.valid, order=0, cval=1, **turn)
    difference = np.where(both, stamp.pixels - ndimage.affine_transform(stamp.pixels, order=1, **turn), np.nan)
    limit = float(np.quantile(np.abs(np.nan_to_num(difference[stamp.source])), 0.995))
    rotated.set_facecolor("0.75")
    rotated.imshow(difference, cmap="RdBu_r", vmin=-limit, vmax=limit)
    _ring(rotated, centre, PETROSIAN_EXTENT * radius, "black")
    with suppress(UnmeasurableError):
        residual = clumps(stamp.pixels, radius)
        clumpy.imshow(residual, cmap="magma", vmin=0, vmax=float(np.quantile(residual[stamp.source], 0.99)))
        for fraction in (BOXCAR_FRACTION, PETROSIAN_EXTENT):
            _ring(clumpy, centre, fraction * radius, "white")

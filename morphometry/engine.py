"""Measure one galaxy: concentration, asymmetry, smoothness, Gini and M20 (Rodriguez-Gomez et al. 2019)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fusion.data.arrays import BoolArray, FloatArray
from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.asymmetry import Asymmetry
from fusion.morphometry.flags import Caution, Flag, UnmeasurableError
from fusion.morphometry.gini import gini, gini_segment, m20
from fusion.morphometry.radii import PETROSIAN_EXTENT, light_radii, petrosian_radius
from fusion.morphometry.result import STATISTICS, Morphometry
from fusion.morphometry.scene import Scene, make_scene
from fusion.morphometry.smoothness import smoothness
from fusion.morphometry.stamp import Moments, Stamp, cut_stamp

OUTLIER_SIGMA = 10.0
MIN_SIGNAL_TO_NOISE = 2.5
MIN_SKY_BOX = 8
MAX_MASKED_FRACTION = 0.25
MIN_ELLIPTICITY_FOR_ANGLE = 0.02


def measure(
    image: ArrayLike,
    segmap: ArrayLike | None = None,
    label: int | None = None,
    mask: ArrayLike | None = None,
    *,
    sigma: ArrayLike | None = None,
    gain: float | None = None,
    psf: ArrayLike | None = None,
    position: tuple[float, float] | None = None,
    outlier_sigma: float = OUTLIER_SIGMA,
) -> Morphometry:
    """Measure the non-parametric morphology of one galaxy. No input is changed.

    Parameters
    ----------
    image
        One band. With a ``segmap`` it is taken as sky-subtracted. Without one, the sky is subtracted, sources are
        detected, the light of neighbours is taken off and holes in the target are filled; a target that cannot be
        separated from a neighbour is flagged ``blended``. NaN, infinite and masked-array pixels are ignored.
    segmap
        Whole numbers: 0 for sky and one label a source. Other sources than the target are ignored.
    label
        The target in ``segmap``; by default the only source, or the one at ``position``.
    mask
        True or non-zero where a pixel is to be ignored.
    sigma, gain
        The noise of each pixel, or electrons per unit of ``image``, for ``sn_per_pixel``. By default the noise is
        that of the sky.
    psf
        An image of the point-spread function, to warn when r20 is less than half its width.
    position
        The target's (x, y), counted from 0; by default the middle of the image.
    outlier_sigma
        Ignore a pixel that lies this many standard deviations from its 8 neighbours; 0 keeps all.

    Returns
    -------
    Morphometry
        A statistic that cannot be measured is NaN, and its entry in ``flags`` says why.

    Raises
    ------
    GalaxyError
        If the arguments do not fit together, such as a mask of another shape.
    """
    try:
        scene = make_scene(image, segmap, label, mask, sigma=sigma, gain=gain, psf=psf, position=position)
    except UnmeasurableError as error:
        return Morphometry.missing(error.flag)
    return analyse(scene, outlier_sigma).result()


@dataclass
class Analysis:
    """A measurement in progress, with the regions behind it. Coordinates are the stamp's."""

    stamp: Stamp
    values: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Flag] = field(default_factory=lambda: dict.fromkeys(STATISTICS, Flag.OK))
    cautions: set[Caution] = field(default_factory=set)
    ellipse: Ellipse | None = None
    segment: BoolArray | None = None

    @contextmanager
    def step(self, *statistics: str) -> Iterator[None]:
        """Run a step whose failure costs these statistics and no others."""
        try:
            yield
        except UnmeasurableError as error:
            self.flags.update(dict.fromkeys(statistics, error.flag))

    def result(self) -> Morphometry:
        """Return the numbers alone."""
        return Morphometry(flags=self.flags, cautions=frozenset(self.cautions), **self.values)


def analyse(scene: Scene, outlier_sigma: float = OUTLIER_SIGMA) -> Analysis:
    """Measure a scene whose sky is subtracted and whose target is labelled."""
    analysis = Analysis(cut_stamp(scene.image, scene.segmap, scene.label, scene.mask, scene.sigma, outlier_sigma))
    stamp, values = analysis.stamp, analysis.values
    observed = stamp.valid if scene.crowding is None else stamp.valid & ~scene.crowding.filled[stamp.box]
    _describe_sky(analysis)
    with analysis.step(*STATISTICS):
        if scene.crowding is not None and scene.crowding.is_hopeless:
            raise UnmeasurableError(Flag.BLENDED)
        moments = Moments.of(stamp.pixels, stamp.source)
        if not stamp.holds(moments.x, moments.y):
            raise UnmeasurableError(Flag.NO_FLUX)
        first_radius = petrosian_radius(stamp, Ellipse(moments.x, moments.y))
        # A filled hole counts towards the radii and the moments, but says nothing of symmetry.
        asymmetry = Asymmetry(replace(stamp, valid=observed), first_radius)
        x, y = asymmetry.find_centre((moments.x, moments.y), analysis.cautions)
        ellipse = moments.ellipse_about(x, y)
        _require_target(analysis, scene, ellipse, first_radius)
        analysis.ellipse = ellipse
        _describe_shape(analysis, ellipse, observed)

        with analysis.step("asymmetry"):
            if stamp.sky_box is None:
                raise UnmeasurableError(Flag.NO_SKY)
            if math.isinf(value := asymmetry(x, y)):
                raise UnmeasurableError(Flag.NO_FLUX)
            values["asymmetry"] = value
        with analysis.step("concentration", "smoothness"):
            _measure_in_circles(analysis, Ellipse(x, y), observed)
        with analysis.step("gini", "m20"):
            radius = values["rpetro_ellip"] = petrosian_radius(stamp, ellipse)
            about_centroid = ellipse._replace(x=moments.x, y=moments.y)
            segment = analysis.segment = gini_segment(stamp, about_centroid, radius, analysis.cautions)
            with analysis.step("gini"):
                values["gini"] = gini(stamp.pixels[segment])
            with analysis.step("m20"):
                values["m20"] = m20(stamp.pixels, segment)
            _measure_signal(analysis, scene, segment)
    if scene.position is not None and "rpetro_circ" in values:
        offset = math.dist(scene.position, (values["x"], values["y"]))
        if offset > values["rpetro_circ"]:
            analysis.cautions.add(Caution.OFF_TARGET)
    if scene.psf_fwhm is not None and values.get("r20", math.inf) < scene.psf_fwhm / 2:
        analysis.cautions.add(Caution.PSF_LIMITED)
    return analysis


def _require_target(analysis: Analysis, scene: Scene, ellipse: Ellipse, radius: float) -> None:
    if scene.crowding is None or scene.position is None:
        return
    rows, columns = analysis.stamp.box
    analysis.cautions |= scene.crowding.judge(
        scene.position, (ellipse.x + columns.start, ellipse.y + rows.start), radius
    )


def _describe_sky(analysis: Analysis) -> None:
    with suppress(UnmeasurableError):
        sky = analysis.stamp.sky
        mean, sigma = float(sky.mean()), float(sky.std())
        analysis.values.update(sky_mean=mean, sky_sigma=sigma)
        if abs(mean) > sigma:
            analysis.cautions.add(Caution.SKY_OFFSET)
        if len(sky) < MIN_SKY_BOX:
            analysis.cautions.add(Caution.SMALL_SKY_BOX)


def _describe_shape(analysis: Analysis, ellipse: Ellipse, observed: BoolArray) -> None:
    rows, columns = analysis.stamp.box
    ellipticity = 1 - 1 / ellipse.elongation
    analysis.values.update(x=ellipse.x + columns.start, y=ellipse.y + rows.start, ellipticity=ellipticity)
    if ellipticity >= MIN_ELLIPTICITY_FOR_ANGLE:
        analysis.values["orientation"] = ellipse.angle
    if not observed[int(ellipse.y), int(ellipse.x)]:
        analysis.cautions.add(Caution.CENTRE_MASKED)


def _measure_in_circles(analysis: Analysis, centre: Ellipse, observed: BoolArray) -> None:
    stamp, values = analysis.stamp, analysis.values
    radius = values["rpetro_circ"] = petrosian_radius(stamp, centre)
    with analysis.step("concentration"):
        r20, r50, r80 = light_radii(stamp, centre, radius, (0.2, 0.5, 0.8))
        values.update(r20=r20, r50=r50, r80=r80, concentration=5 * math.log10(r80 / r20))
    with analysis.step("smoothness"):
        values["smoothness"] = smoothness(stamp, centre, radius)

    ny, nx = stamp.pixels.shape
    if PETROSIAN_EXTENT * radius > min(centre.x + 0.5, centre.y + 0.5, nx - 0.5 - centre.x, ny - 0.5 - centre.y):
        analysis.cautions.add(Caution.TRUNCATED)
    if centre.sum(stamp.pixels, observed, radius)[1] < (1 - MAX_MASKED_FRACTION) * centre.area(radius):
        analysis.cautions.add(Caution.HEAVILY_MASKED)


def _measure_signal(analysis: Analysis, scene: Scene, segment: BoolArray) -> None:
    stamp = analysis.stamp
    used = segment & stamp.valid & (stamp.pixels >= 0)
    signal = stamp.pixels[used]
    noise: FloatArray = np.full(signal.size, analysis.values.get("sky_sigma", math.nan))
    if scene.sigma is not None:
        noise = np.abs(scene.sigma[stamp.box][used])
    elif scene.gain is not None:
        noise = np.sqrt(signal / scene.gain + noise**2)
    known = noise > 0
    if known.any():
        ratio = analysis.values["sn_per_pixel"] = float((signal[known] / noise[known]).mean())
        if ratio < MIN_SIGNAL_TO_NOISE:
            analysis.cautions.add(Caution.LOW_SIGNAL)

"""What is measured for one galaxy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import nan

from fusion.morphometry.flags import Caution, Flag

STATISTICS = ("concentration", "asymmetry", "smoothness", "gini", "m20")
SIZES = ("rpetro_circ", "rpetro_ellip", "r20", "r50", "r80")


@dataclass(frozen=True, kw_only=True)
class Morphometry:
    """The five statistics and what comes with them. Lengths are in pixels; what could not be measured is NaN.

    ``x`` and ``y`` are the centre that minimises the asymmetry, counted from 0. ``orientation`` is in radians from
    +x towards +y, and NaN for a round source. ``flags`` holds one entry for each of the five statistics, and so
    does ``errors`` if they were asked for. ``pixel_kind`` is empty for a bare array, whose kind only the caller knows.
    ``pxscale`` is the arcseconds in a pixel, if the image has a WCS.
    """

    concentration: float = nan
    asymmetry: float = nan
    smoothness: float = nan
    gini: float = nan
    m20: float = nan
    rpetro_circ: float = nan
    rpetro_ellip: float = nan
    r20: float = nan
    r50: float = nan
    r80: float = nan
    ellipticity: float = nan
    orientation: float = nan
    x: float = nan
    y: float = nan
    sn_per_pixel: float = nan
    sky_mean: float = nan
    sky_sigma: float = nan
    pxscale: float = nan
    saturated_pixels: int = 0
    pixel_kind: str = ""
    flags: Mapping[str, Flag]
    cautions: frozenset[Caution] = frozenset()
    errors: Mapping[str, float] = field(default_factory=dict)
    extended: Mapping[str, float | str] = field(default_factory=dict)

    @classmethod
    def missing(cls, flag: Flag) -> Morphometry:
        """Return a measurement in which everything is missing for one reason."""
        return cls(flags=dict.fromkeys(STATISTICS, flag))

    @property
    def gini_m20_bulge(self) -> float:
        """F(G, M20), positive for bulge-dominated galaxies."""
        return -0.693 * self.m20 + 4.95 * self.gini - 3.96

    @property
    def gini_m20_merger(self) -> float:
        """S(G, M20), positive for merger candidates."""
        return 0.139 * self.m20 + 0.990 * self.gini - 0.327

    def as_row(self) -> dict[str, float | str]:
        """Return the measurement as one row of a table."""
        numbers = [item.name for item in fields(self) if item.type is float]
        return {
            **{name: getattr(self, name) for name in (*numbers, "gini_m20_bulge", "gini_m20_merger")},
            **{f"{name}_flag": str(flag) for name, flag in self.flags.items()},
            "cautions": ",".join(sorted(self.cautions)),
            "pixel_kind": self.pixel_kind,
            "saturated": self.saturated_pixels > 0,
            "saturated_pixels": self.saturated_pixels,
            **{f"{name}_error": error for name, error in self.errors.items()},
            **self.extended,
        }

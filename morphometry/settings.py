"""How cutouts are measured."""

from dataclasses import dataclass

from fusion.data.errors import FusionError, require_choice, require_range

WEIGHT_KINDS = ("auto", "sigma", "variance", "inverse-variance")
MIN_RESAMPLES, MAX_RESAMPLES = 5, 1000


@dataclass(frozen=True)
class MorphometrySettings:
    """Everything besides a galaxy's own files that shapes its measurement.

    Attributes
    ----------
    band
        The band by name or by number from 0; by default r, or else the middle one. With ``invert``, g, r or z.
    hdu
        The FITS extension by name or number; by default the science image.
    invert
        Undo the Legacy Survey stretch of colour pictures.
    weight_kind
        What a weight file holds. "auto" takes the reading that best matches the noise of the image's sky.
    gain
        Electrons per unit of a FITS image, to add photon noise where there is no weight map.
    resamples, seed
        The number of noise draws behind each error bar (0 for none), and their seed.
    extended
        Also run statmorph for the Sérsic fit, the MID statistics and the shape asymmetry.
    join_companions
        Measure a galaxy and any companion that bright light joins to it as one system, as a study of mergers may want.
    """

    band: str | None = None
    hdu: int | str | None = None
    invert: bool = False
    weight_kind: str = "auto"
    gain: float | None = None
    resamples: int = 0
    seed: int = 0
    extended: bool = False
    join_companions: bool = False

    def __post_init__(self) -> None:
        require_choice("weight kind", self.weight_kind, WEIGHT_KINDS)
        if self.resamples:
            require_range("resamples, unless 0,", self.resamples, MIN_RESAMPLES, MAX_RESAMPLES)
        if self.gain is not None and not self.gain > 0:
            raise FusionError(f"gain must be positive; got {self.gain}.")


DEFAULTS = MorphometrySettings()

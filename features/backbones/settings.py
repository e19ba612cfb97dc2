"""Which region of a cutout a backbone sees, and how its outputs become one embedding."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

POOLINGS = ("centre", "cls")
# A frame that follows the galaxy is this many times its size across. ``tokens`` count patches of a GRID × GRID frame.
SPAN, GRID = 4.5, 16
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class EncoderSettings:
    """A square of the cutout, the frame, is resampled to ``size`` pixels.

    With a ``span`` the square follows the galaxy, and is that many times its size across. Without, it is the central
    ``field``, a share of the cutout's shorter side. A study's cell sees one ``grey`` channel, enlarged by ``zoom``.

    With "cls" pooling the embedding is the network's own summary of that frame. With "centre" it is the mean of
    the patch features under a central Gaussian of ``sigma`` (a share of the frame). A transformer runs ``blocks``
    blocks on the ``tokens`` patches nearest the centre, where None means all, and the last ``mixed`` blocks are
    averaged. ``damping`` names a file of directions in which the embedding is shrunk.

    With ``unit_range`` the network takes pixels from 0 to 1, whatever statistics its configuration gives.
    """

    pooling: str
    size: int
    field: float
    sigma: float = 0.0
    blocks: int | None = None
    tokens: int | None = None
    span: float | None = None
    mixed: int = 1
    damping: str | None = None
    grey: bool = False
    zoom: float = 1
    unit_range: bool = False

    @classmethod
    def plain(cls, pooling: str, size: int, field: float) -> EncoderSettings:
        """Return the settings for a whole network that was trained on the central ``field`` of its images."""
        return cls("cls", size, field) if pooling == "cls" else cls("centre", size, 1, sigma=0.12, span=SPAN)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> EncoderSettings:
        """Read what `record` gave."""
        return cls(**{"damping" if name == "steadying" else name: value for name, value in record.items()})

    @property
    def record(self) -> dict[str, Any]:
        """The fields as they are stored and hashed. The optional ones stand only where they matter."""
        unused = {"span": None, "mixed": 1, "damping": None, "grey": False, "zoom": 1, "unit_range": False}
        used = {name: value for name, value in asdict(self).items() if (name, value) not in unused.items()}
        return {"steadying" if name == "damping" else name: value for name, value in used.items()}

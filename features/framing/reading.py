"""From a galaxy to its frames. This loads no torch, so the processes that feed a GPU start quickly."""

from fusion.data.arrays import ByteArray
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.following import Caution
from fusion.features.framing.frames import cut_views

type Framed = tuple[str, Caution, ByteArray]


def read_frames(settings: EncoderSettings, views: int, greyscale: bool, colour: bool, galaxy: Galaxy) -> Framed:
    """Return the name of the stretch that a galaxy went through, any cautions, and its views."""
    cutout = read_cutout(galaxy)
    stretch, rgb = cutout.shown(colour=colour)
    frames, caution = cut_views(settings, rgb, views, greyscale=greyscale, centred=cutout.is_cut)
    return stretch, caution | (Caution.EDGE if cutout.at_edge else 0), frames

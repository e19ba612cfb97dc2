"""A cell's network: an encoder of one grey channel, under a vote head."""

from typing import Any

from torch import nn

from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.networks.encoder import Encoder
from fusion.features.backbones.registry import family_of
from fusion.features.backbones.settings import EncoderSettings
from fusion.study.head import VoteHead
from fusion.study.settings import StudySettings


def network_config(settings: StudySettings, start: Backbone | None) -> dict[str, Any]:
    """Describe the encoder, as a backbone's record does."""
    asked = settings.architecture.lower().replace("-", "_")
    family = start.family if start else family_of({"architecture": asked}, asked)
    config = family.grey_config(asked, settings.image_size, start)
    if asked not in (name := config["architecture"], StudySettings.architecture):
        raise FusionError(f"backbone {start and start.name} is a {name}, not the {asked} that --architecture names.")
    return config


def grey_settings(settings: StudySettings, zoom: float = 1.0) -> EncoderSettings:
    """Return how a study's network sees a galaxy."""
    return EncoderSettings("cls", settings.image_size, settings.field, grey=True, zoom=zoom)


def build_network(
    config: dict[str, Any], encoding: EncoderSettings, answers: int, start: Backbone | None
) -> nn.Sequential:
    """Return the encoder and the head, with random weights or those of ``start``."""
    try:
        encoder = family_of(config, config["architecture"]).build(config, encoding, None)
        if start:
            _take_weights(encoder, start)
        width = encoder.measure_width()
    # Networks refuse an input size in all of these ways.
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise FusionError(
            f"{start.name if start else config['architecture']} does not work on grey images of {encoding.size} "
            f"pixels: {str(error).strip().splitlines()[0]} Try another --image-size."
        ) from error
    return nn.Sequential(encoder, VoteHead(width, answers))


def _take_weights(encoder: Encoder, start: Backbone) -> None:
    """Copy the weights. Summing the first layer over its colours gives what it made of a grey image."""
    own, theirs = encoder.network.state_dict(), start.load(start.settings_for(None))
    state = {
        name: value.sum(dim=1, keepdim=True) if value.ndim == 4 and own[name].shape[1] == 1 else value
        for name, value in theirs.network.state_dict().items()
    }
    encoder.network.load_state_dict(state)

"""A cell's network: any timm model on one grey channel, under a vote head."""

from typing import Any

import torch
from torch import nn

from fusion.data.errors import FusionError
from fusion.features.backbone import Backbone
from fusion.features.dirichlet import VoteHead
from fusion.features.encoders import Encoder, build_encoder, load_encoder
from fusion.features.readout import ReadOut
from fusion.study.settings import StudySettings


def network_config(settings: StudySettings, start: Backbone | None) -> dict[str, Any]:
    """Describe the encoder, as a backbone's record does."""
    import timm

    if start and start.family != "timm":
        raise FusionError(f"backbone {start.name} is not a timm model, which a study needs.")
    asked = settings.architecture.lower().replace("-", "_")
    name = start.config["architecture"] if start else asked
    if asked not in (name, StudySettings.architecture):
        raise FusionError(f"backbone {start and start.name} is a {name}, not the {asked} that --architecture names.")
    if not timm.is_model(name):
        raise FusionError(f"architecture {name!r} is not a timm model. Try efficientnet_b2, resnet18 or convnext_nano.")
    arguments = {**(start.config.get("model_args", {}) if start else {}), "in_chans": 1}
    if timm.get_pretrained_cfg_value(name.split(".")[0], "fixed_input_size"):
        arguments["img_size"] = settings.image_size
    trained = start.config.get("pretrained_cfg", start.config) if start else {"mean": [0], "std": [1]}
    scaling = {key: [sum(trained[key]) / len(trained[key])] for key in ("mean", "std") if key in trained}
    return {"architecture": name, "model_args": arguments, "mean": [0.449], "std": [0.226], **scaling}


def grey_readout(settings: StudySettings, zoom: float = 1.0) -> ReadOut:
    """Return how a study's network sees a galaxy."""
    return ReadOut("cls", settings.image_size, settings.field, grey=True, zoom=zoom)


def build_network(config: dict[str, Any], readout: ReadOut, answers: int, start: Backbone | None) -> nn.Sequential:
    """Return the encoder and the head, with random weights or those of ``start``."""
    try:
        encoder = build_encoder("timm", config, readout)
        if start:
            _take_weights(encoder, start)
        with torch.no_grad():
            width = encoder.eval()(torch.zeros(1, readout.size, readout.size, 1)).shape[1]
    # timm's models refuse an input size in all of these ways.
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise FusionError(
            f"{start.name if start else config['architecture']} does not work on grey images of {readout.size} "
            f"pixels: {str(error).strip().splitlines()[0]} Try another --image-size."
        ) from error
    return nn.Sequential(encoder, VoteHead(width, answers))


def _take_weights(encoder: Encoder, start: Backbone) -> None:
    """Copy the weights. Summing the first layer over its colours gives what it made of a grey image."""
    own, theirs = encoder.network.state_dict(), load_encoder(start, start.read_with(None))
    state = {
        name: value.sum(dim=1, keepdim=True) if value.ndim == 4 and own[name].shape[1] == 1 else value
        for name, value in theirs.network.state_dict().items()
    }
    encoder.network.load_state_dict(state)

"""Any encoder of the timm library."""

from typing import TYPE_CHECKING, Any

from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import IMAGENET_MEAN, IMAGENET_STD, EncoderSettings

if TYPE_CHECKING:
    from torch import Tensor

    from fusion.features.backbones.networks.encoder import Encoder

EFFICIENTNET_B0 = "d569899762ea9b1384ee07f4af64805c"


def _pretraining(config: Config) -> Config:
    return config.get("pretrained_cfg", config)


def _centre(encoder: Encoder, pixels: Tensor) -> Tensor:
    cells = encoder.network.forward_features(pixels)
    if cells.ndim == 3:
        return encoder.pool_centre(cells[:, getattr(encoder.network, "num_prefix_tokens", 0) :])
    channels_first = cells.shape[1] == encoder.network.num_features and cells.shape[2] == cells.shape[3]
    return encoder.pool_centre(cells.flatten(2).mT if channels_first else cells.flatten(1, 2))


def _encoder(network: Any, config: Config, settings: EncoderSettings) -> Encoder:
    from fusion.features.backbones.networks.encoder import Encoder

    mean, std = _pretraining(config).get("mean", IMAGENET_MEAN), _pretraining(config).get("std", IMAGENET_STD)
    return Encoder(network, settings, mean, std, _centre if settings.pooling == "centre" else None)


class Timm(Family):
    name = "timm"
    everyday_names = ("timm/",)
    everyday_digests = (EFFICIENTNET_B0,)

    def recognises(self, config: Config) -> bool:
        return "architecture" in config

    def repository(self, name: str) -> str | None:
        import timm

        try:
            found = timm.models.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise FusionError(f"backbone {name!r}: {error}") from error
        if found is None or not found.hf_hub_id:
            return None
        return found.hf_hub_id.strip("/") if found.hf_hub_id != "timm/" else f"timm/{found.architecture}.{found.tag}"

    def settings(self, backbone: Backbone, pooling: str) -> EncoderSettings:
        trained = _pretraining(backbone.config)
        return EncoderSettings.plain(pooling, trained.get("input_size", [224])[-1], trained.get("crop_pct", 0.875))

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        import timm

        network = timm.create_model(config["architecture"], **{**config.get("model_args", {}), "num_classes": 0})
        return _encoder(network, config, settings).holding(state)

    def build_published(self, backbone: Backbone, settings: EncoderSettings) -> Encoder:
        import timm

        network = timm.create_model(f"local-dir:{backbone.folder}", pretrained=True, num_classes=0)
        return _encoder(network, backbone.config, settings)

    def tuning(self, method: str) -> Tuning:
        return Tuning("efficientnet-b0", "timm/efficientnet_b0.ra_in1k", 12, 1e-3)

    def tuning_settings(self, start: Backbone | None) -> EncoderSettings:
        assert start
        fixed = start.config.get("pretrained_cfg", {}).get("fixed_input_size")
        return EncoderSettings("cls", start.settings_for("cls").size if fixed else 256, 1.0)

    def grey_config(self, architecture: str, size: int, start: Backbone | None) -> dict[str, Any]:
        import timm

        name = start.config["architecture"] if start else architecture
        if not timm.is_model(name):
            raise FusionError(
                f"architecture {name!r} is not a timm model. Try efficientnet_b2, resnet18 or convnext_nano."
            )
        arguments = {**(start.config.get("model_args", {}) if start else {}), "in_chans": 1}
        if timm.get_pretrained_cfg_value(name.split(".")[0], "fixed_input_size"):
            arguments["img_size"] = size
        trained = _pretraining(start.config) if start else {"mean": [0], "std": [1]}
        scaling = {key: [sum(trained[key]) / len(trained[key])] for key in ("mean", "std") if key in trained}
        return {"architecture": name, "model_args": arguments, "mean": [0.449], "std": [0.226], **scaling}

"""Any encoder of the timm library."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import IMAGENET_MEAN, IMAGENET_STD, EncoderSettings

if TYPE_CHECKING:
    from torch import Tensor

    from fusion.features.backbones.networks.encoder import Encoder

EFFICIENTNET_B0 = "d569899762ea9b1384ee07f4af64805c"
REVISIONS = {"timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a"}
# Zoobot trains on crops of 70 to 80% of a cutout's area.
ZOOBOT_FIELD = 0.87


def _pretraining(config: Config) -> Config:
    return config.get("pretrained_cfg", config)


def _centre(encoder: Encoder, pixels: Tensor) -> Tensor:
    cells = encoder.network.forward_features(pixels)
    if cells.ndim == 3:
        return encoder.pool_centre(cells[:, getattr(encoder.network, "num_prefix_tokens", 0) :])
    channels_first = cells.shape[1] == encoder.network.num_features and cells.shape[2] == cells.shape[3]
    return encoder.pool_centre(cells.flatten(2).mT if channels_first else cells.flatten(1, 2))


def _is_zoobot(backbone: Backbone) -> bool:
    """Tell Zoobot's encoders by their name or their model card. Their configuration is that of the ImageNet model."""
    folder, card = backbone.folder, backbone.folder / "README.md"
    # In Hugging Face's cache the repository's name lies two levels up.
    name = folder.parent.parent.name if folder.parent.name == "snapshots" else folder.name
    return "zoobot" in name.lower() or (card.is_file() and b"zoobot" in card.read_bytes().lower())


def _is_grey(config: Config, state: State | None) -> bool:
    """Tell whether a network has one channel. Where there are weights they decide, as a configuration may say 3."""
    trained = _pretraining(config)
    first = trained.get("first_conv") or ""
    weight = (state or {}).get(f"{first if isinstance(first, str) else first[0]}.weight")
    if weight is not None and weight.ndim == 4:
        return weight.shape[1] == 1
    return config.get("model_args", {}).get("in_chans", trained.get("input_size", [3])[0]) == 1


def _scaling(config: Config, unit_range: bool, grey: bool) -> dict[str, list[float]]:
    trained = {"mean": [0] * 3, "std": [1] * 3} if unit_range else _pretraining(config)
    scaling = {"mean": trained.get("mean", IMAGENET_MEAN), "std": trained.get("std", IMAGENET_STD)}
    return {name: [sum(values) / len(values)] if grey else list(values) for name, values in scaling.items()}


def _encoder(network: Any, config: Config, settings: EncoderSettings, grey: bool) -> Encoder:
    from fusion.features.backbones.networks.encoder import Encoder

    mean, std = _scaling(config, settings.unit_range, grey).values()
    return Encoder(network, settings, mean, std, _centre if settings.pooling == "centre" else None)


class Timm(Family):
    name = "timm"
    described = "a network of the timm library [@wightman2019]"
    everyday_names = ("timm/",)
    everyday_digests = (EFFICIENTNET_B0,)
    revisions = REVISIONS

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
        trained, zoobot = _pretraining(backbone.config), _is_zoobot(backbone)
        size, field = trained.get("input_size", [224])[-1], ZOOBOT_FIELD if zoobot else trained.get("crop_pct", 0.875)
        return replace(EncoderSettings.plain(pooling, size, field), unit_range=zoobot)

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        import timm

        grey = _is_grey(config, state)
        arguments: Config = {**config.get("model_args", {}), "num_classes": 0, **({"in_chans": 1} if grey else {})}
        network = timm.create_model(config["architecture"], **arguments)
        return _encoder(network, config, settings, grey).holding(state)

    def build_published(self, backbone: Backbone, settings: EncoderSettings) -> Encoder:
        import timm

        # Read here first, so that timm is never given a pickle that holds more than tensors.
        grey = _is_grey(backbone.config, backbone.read_weights())
        size = _pretraining(backbone.config).get("input_size", [3, 224, 224])[1:]
        options: Any = {"in_chans": 1, "pretrained_cfg_overlay": {"input_size": (1, *size)}} if grey else {}
        network = timm.create_model(f"local-dir:{backbone.folder}", pretrained=True, num_classes=0, **options)
        return _encoder(network, backbone.config, settings, grey).holding(None)

    def tuning(self, method: str) -> Tuning:
        return Tuning("efficientnet-b0", "timm/efficientnet_b0.ra_in1k", 12, 1e-3)

    def tuning_settings(self, start: Backbone | None) -> EncoderSettings:
        assert start
        fixed = start.config.get("pretrained_cfg", {}).get("fixed_input_size")
        usual = start.settings_for("cls")
        return EncoderSettings("cls", usual.size if fixed else 256, 1.0, unit_range=usual.unit_range)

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
        scaling = _scaling(start.config if start else {}, not start or start.settings_for(None).unit_range, grey=True)
        return {"architecture": name, "model_args": arguments, **scaling}

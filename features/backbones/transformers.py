"""Any vision encoder that the transformers library defines, without the head that its checkpoint may have.

The library is given a configuration and tensors, and never a name or a folder, so it can fetch and run nothing else.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fusion.data.errors import FusionError, examples
from fusion.features.backbones.backbone import Backbone, read_published_json
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import EncoderSettings

if TYPE_CHECKING:
    from torch import Tensor

    from fusion.features.backbones.networks.encoder import Encoder

PREPROCESSOR = "preprocessor_config.json"
VIT_BASE, RESNET_50 = "1cea07110a4a47edc51420b2dda6f3b8", "9c6061af1f450bb0847e529fd742aa50"
REVISIONS = {"google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"}
# A class token and four registers. More tokens than that beside the patches could lie anywhere among them.
MOST_LEADING_TOKENS = 5


def _side(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def _preprocessing(given: Config) -> dict[str, Any]:
    """Return the frame that an image processor makes, and its scaling as one mean and deviation of pixels in 0 to 1."""
    size, field = _side(given["size"]), 1.0
    if given.get("crop_size") and given.get("do_center_crop", True):
        size, field = _side(given["crop_size"]), given.get("crop_pct") or min(1.0, _side(given["crop_size"]) / size)
    # ConvNeXt's processor, which ResNets use too, does not crop larger frames.
    elif given.get("crop_pct") and size < 384:
        field = given["crop_pct"]
    # A processor that does not normalise may leave out both the switch and the statistics.
    normalised = given.get("do_normalize", "image_mean" in given)
    mean, std = (np.full(3, each) for each in ((given["image_mean"], given["image_std"]) if normalised else (0, 1)))
    # EfficientNet's processor can subtract 1 first, and divide by the deviation a second time.
    mean, std = mean + bool(given.get("rescale_offset")), std**2 if given.get("include_top") else std
    white = 255 * (given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1)
    scaling = {"mean": (mean / white).tolist(), "std": (std / white).tolist()}
    return {"size": size, "field": field, **scaling, "bgr": bool(given.get("do_flip_channel_order"))}


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the library's progress bar and its list of a head's unused weights."""
    from transformers.utils import logging

    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(lambda bar, a, kw: bar(*a, **kw | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _network(described: Config, state: State | None) -> Any:
    import transformers

    kind = described["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise ValueError(f"transformers does not define {kind!r}, and code that comes with weights is never run")
    config = transformers.AutoConfig.for_model(**described)
    # Of a model of images and text, such as CLIP, only the image encoder is used.
    config = getattr(config, "vision_config", config)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0
    # A configuration could otherwise name an attention kernel to download.
    options = {"attn_implementation": None, "experts_implementation": None, "dtype": "float32"}
    model_class: Any = transformers.MODEL_MAPPING[type(config)]
    network, loaded = model_class.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True, **options
    )
    if missing := sorted(name for name in loaded["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"there are no weights for {examples(missing)}")
    # A classifier's checkpoint may lack the pooling layer, which would be left random.
    if loaded["missing_keys"]:
        network.pooler = None
    return network


def _embed(bgr: bool, encoder: Encoder, pixels: Tensor) -> Tensor:
    output = encoder.network(pixel_values=pixels.flip(1) if bgr else pixels, return_dict=True)
    states = output.last_hidden_state
    cells = states.flatten(2).mT if states.ndim == 4 else states
    leading = cells.shape[1] - math.isqrt(cells.shape[1]) ** 2
    if encoder.settings.pooling == "cls":
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        return cells[:, 0] if leading else cells.mean(dim=1)
    cells = cells[:, leading:] if leading <= MOST_LEADING_TOKENS else cells
    # A masked autoencoder shuffles its patches even when it hides none.
    if (order := output.get("ids_restore")) is not None:
        cells = cells.take_along_dim(order[..., None], dim=1)
    return encoder.pool_centre(cells)


class Transformers(Family):
    name = "transformers"
    general = True
    extra_files = (PREPROCESSOR,)
    everyday_names = ("google/vit-", "microsoft/resnet-", "microsoft/swin-", "facebook/convnext-", "facebook/deit-")
    everyday_digests = (VIT_BASE, RESNET_50)
    revisions = REVISIONS

    def recognises(self, config: Config) -> bool:
        takes_images = config.keys() & {"num_channels", "image_size", "vision_config"}
        # Detectors and segmenters wrap another model, which the library may look for on the network.
        wraps = config.get("backbone") or config.get("backbone_config") or config.get("is_encoder_decoder")
        return bool("model_type" in config and takes_images and not wraps)

    def read_config(self, config: Config, folder: Path) -> Config:
        if config.get("quantization_config"):
            raise FusionError(f"{folder}: these weights are quantised. Give the model that they were made from.")
        path = folder / PREPROCESSOR
        try:
            frame = _preprocessing(read_published_json(path) if path.exists() else {})
        except (KeyError, TypeError, ValueError) as error:
            raise FusionError(
                f"{path}: missing, or without the size, image_mean and image_std that the model was trained with. "
                "Copy it from the model's page, or save the model's image processor into this folder."
            ) from error
        return {"model": {name: config[name] for name in config if name not in ("id2label", "label2id")}, **frame}

    def settings(self, backbone: Backbone, pooling: str) -> EncoderSettings:
        return EncoderSettings.plain(pooling, backbone.config["size"], backbone.config["field"])

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        from fusion.features.backbones.networks.encoder import Encoder

        # The library's hundreds of models refuse a configuration or a frame with errors of every kind.
        try:
            with _quiet():
                network = _network(config["model"], state)
            encoder = Encoder(network, settings, config["mean"], config["std"], partial(_embed, config["bgr"]))
            encoder.measure_width()
        except FusionError:
            raise
        except Exception as error:
            raise RuntimeError(error) from error
        return encoder

    def tuning(self, method: str) -> Tuning:
        return Tuning("transformers", "google/vit-base-patch16-224", 8, 3e-5, from_probe=True)

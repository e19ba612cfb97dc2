"""A small convolutional network that was distilled from the default backbone, and comes with the package."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fusion.data.errors import FusionError
from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import EncoderSettings

if TYPE_CHECKING:
    from fusion.features.backbones.networks.encoder import Encoder


class Fast(Family):
    name = "fast"
    shipped = Path(__file__).parent / "networks" / "fast-1"
    # It saw galaxies but no label, so it cannot carry one to a test set.
    everyday_digests = ("1b4b837c286f9684fc010befef8f666f",)
    pretraining = (
        "distilled from facebook/dinov2-base on SDSS and DECaLS images of Galaxy Zoo galaxies, without their labels; "
        "your galaxies may be among them"
    )

    def words(self, name: str) -> str:
        return "a small ResNet [@he2016] that imitates DINOv2 [@oquab2023]"

    def recognises(self, config: Config) -> bool:
        return config.get("model_type") == "galaxy-fusion-fast"

    def settings(self, backbone: Backbone, pooling: str) -> EncoderSettings:
        if pooling != "centre":
            raise FusionError(
                f"backbone {backbone.name} was trained on a frame that follows the galaxy. Leave out --pooling."
            )
        return EncoderSettings.from_record(backbone.config["readout"])

    def tokens(self, settings: EncoderSettings) -> int:
        return (settings.size // 16) ** 2

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        from fusion.features.backbones.networks.encoder import Encoder
        from fusion.features.backbones.networks.fast import FastNet

        return Encoder(FastNet(**config["shape"]), settings).holding(state)

    def tuning(self, method: str) -> Tuning:
        return Tuning("fast", self.name, 6, 5e-5, from_probe=True, batch_size=32, most_shown=100_000)

    def unfreeze(self, network: Any, method: str, blocks: int) -> None:
        # The first filters are ImageNet's and suit galaxies as they are. Training them would take a fifth of the time.
        network.stem.requires_grad_(False)

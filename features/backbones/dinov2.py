"""DINOv2 of any size, with or without registers, run by this package's own definition of the network."""

from typing import TYPE_CHECKING, Any

from fusion.features.backbones.backbone import DEFAULT_BACKBONE, Backbone
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import GRID, SPAN, EncoderSettings

if TYPE_CHECKING:
    from fusion.features.backbones.networks.encoder import Encoder

# Digests of the released weights.
BASE, SMALL = "d73036b56966966d07975d696bde3317", "ae1e99fcefd534ed978cdeb8326f0803"
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
# Each file of damped directions holds for the weights that it was measured on.
DAMPING = {BASE: "steady-dinov2-base-1"}
# The most epochs and the peak learning rate, by method.
SCHEDULES = {"last": (8, 6e-6), "lora": (8, 2e-4), "full": (6, 3e-6)}


class Dinov2(Family):
    name = "dinov2"
    described = "DINOv2 [@oquab2023]"
    everyday_names = ("facebook/dinov2-",)
    everyday_digests = (BASE, SMALL)
    revisions = REVISIONS
    int8 = True

    def recognises(self, config: Config) -> bool:
        return str(config.get("model_type")).startswith("dinov2")

    def repository(self, name: str) -> str | None:
        return f"facebook/{name}" if name.startswith("dinov2-") else None

    def settings(self, backbone: Backbone, pooling: str) -> EncoderSettings:
        size = GRID * backbone.config["patch_size"]
        if pooling == "cls":
            return EncoderSettings("cls", size, 224 / 256)
        # The last quarter of the blocks specialises in everyday objects, and does worse on galaxies.
        blocks = max(1, round(0.75 * backbone.config["num_hidden_layers"]))
        damping = DAMPING.get(backbone.weights_digest)
        return EncoderSettings("centre", size, 1, 1 / GRID, blocks, 88, SPAN, min(2, blocks), damping)

    def tokens(self, settings: EncoderSettings) -> int:
        return settings.tokens or GRID**2

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        from fusion.features.backbones.networks.dinov2 import VitEncoder
        from fusion.features.backbones.networks.vit import Vit

        assert state, "DINOv2 is never trained from scratch"
        return VitEncoder(Vit.with_weights(config, settings.blocks, state), settings)

    def build_published(self, backbone: Backbone, settings: EncoderSettings) -> Encoder:
        from fusion.features.backbones.networks.vit import rename_checkpoint

        state = rename_checkpoint(backbone.read_weights(), backbone.config, settings.blocks)
        return self.build(backbone.config, settings, state)

    def tuning(self, method: str) -> Tuning:
        return Tuning("dinov2", DEFAULT_BACKBONE, *SCHEDULES[method], from_probe=True)

    def unfreeze(self, network: Any, method: str, blocks: int) -> None:
        from fusion.features.backbones.networks.dinov2 import unfreeze

        unfreeze(network, method, blocks)

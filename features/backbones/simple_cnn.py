"""The small convolutional network that is trained from scratch as a baseline."""

import itertools
from typing import TYPE_CHECKING

from fusion.features.backbones.backbone import Backbone
from fusion.features.backbones.registry import Config, Family, State, Tuning
from fusion.features.backbones.settings import EncoderSettings

if TYPE_CHECKING:
    from fusion.features.backbones.networks.encoder import Encoder


class SimpleCnn(Family):
    name = "simple-cnn"
    described = "a small convolutional network"

    def build(self, config: Config, settings: EncoderSettings, state: State | None) -> Encoder:
        from torch import nn

        from fusion.features.backbones.networks.encoder import Encoder

        layers: list[nn.Module] = []
        for narrow, wide in itertools.pairwise((3, 32, 64, 128, 256)):
            convolution = nn.Conv2d(narrow, wide, 3, stride=2 if narrow == 3 else 1, padding=1, bias=False)
            layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(wide), nn.ReLU()]
        hidden = nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()
        return Encoder(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *hidden), settings).holding(state)

    def tuning(self, method: str) -> Tuning:
        return Tuning("simple-cnn", None, 60, 2e-3)

    def tuning_settings(self, start: Backbone | None) -> EncoderSettings:
        return EncoderSettings("cls", 256, 1.0)

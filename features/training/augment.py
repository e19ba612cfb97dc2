"""Random transforms for training, through albumentations."""

import os
import random
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from fusion.data.arrays import ByteArray
from fusion.features.backbones.settings import EncoderSettings

# Albumentations asks PyPI for updates on import unless this is set first.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as albumentations

# Centre pooling needs the galaxy under its Gaussian, so its random crop moves by only this share of the frame.
CENTRE_SHIFT = 0.012
# It also enlarges the noise, whose grain resampling changes, so half its images are only flipped and turned.
CENTRE_RATE = 0.5


class Seeded:
    """Transforms applied in turn, whose result depends only on the image and a seed."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.transform = albumentations.Compose(list(transforms))

    def __call__(self, image: ByteArray, seed: int) -> ByteArray:
        # Not set_random_seed, which gives each transform the same draws, so that two flips would always go together.
        self.transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
        return self.transform(image=image)["image"]


def finetuning_transforms(settings: EncoderSettings) -> list[Any]:
    """Return flips, any rotation, colour jitter and a random crop, to apply to `frame_with_margin`'s image."""
    centre = settings.pooling == "centre"
    shift, rate = (CENTRE_SHIFT, CENTRE_RATE) if centre else ((1 - settings.field) / 2, 1)
    return [
        albumentations.HorizontalFlip(p=0.5),
        albumentations.VerticalFlip(p=0.5),
        *[albumentations.Transpose(p=0.5)] * centre,
        # Shifting before the central crop is a random crop, and shares the rotation's one resampling.
        albumentations.Affine(
            rotate=(-180, 180),
            translate_percent={"x": (-shift, shift), "y": (-shift, shift)},
            interpolation=cv2.INTER_CUBIC,
            border_mode=cv2.BORDER_REFLECT_101,
            p=rate,
        ),
        central_crop(settings),
        albumentations.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.1, hue=0, p=rate),
    ]


def central_crop(settings: EncoderSettings) -> Any:
    """Return the transform that makes an unaugmented frame of `frame_with_margin`'s image."""
    return albumentations.CenterCrop(settings.size, settings.size)

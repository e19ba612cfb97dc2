"""Random transforms for training, through albumentations."""

import os

import cv2

from fusion.data.arrays import ByteArray
from fusion.features.readout import ReadOut

# Albumentations asks PyPI for updates on import unless this is set first.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations

# Centre pooling needs the galaxy under its Gaussian, so its random crop moves by only 2 pixels in 256.
CENTRE_SHIFT = 2 / 256
# It also enlarges the noise, whose grain resampling changes, so half its images are only flipped and turned.
CENTRE_RATE = 0.5


class Augmentation:
    """Flips, any rotation, colour jitter and, where the read-out crops, a random crop; then the read-out's frame."""

    def __init__(self, readout: ReadOut) -> None:
        self.readout = readout
        centre = readout.pooling == "centre"
        shift, rate = (CENTRE_SHIFT, CENTRE_RATE) if centre else ((1 - readout.field) / 2, 1)
        self.transform = albumentations.Compose(
            [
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
                albumentations.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.1, hue=0, p=rate),
            ]
        )

    def __call__(self, rgb: ByteArray, seed: int) -> ByteArray:
        """Return a frame that depends only on the image and the seed."""
        self.transform.set_random_seed(seed)
        return self.readout.frame(self.transform(image=rgb)["image"])

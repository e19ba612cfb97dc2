"""Random transforms for training, through albumentations."""

import os

import cv2

from fusion.data.arrays import ByteArray
from fusion.features.readout import ReadOut

# Albumentations asks PyPI for updates on import unless this is set first.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations

# Centre pooling needs the galaxy under its Gaussian, so its random crop moves by only 4 pixels in 256.
CENTRE_SHIFT = 4 / 256


class Augmentation:
    """Flips, any rotation, colour jitter and, where the read-out crops, a random crop; then the read-out's frame."""

    def __init__(self, readout: ReadOut) -> None:
        self.readout = readout
        shift = (1 - readout.field) / 2 if readout.pooling == "cls" else CENTRE_SHIFT
        self.transform = albumentations.Compose(
            [
                albumentations.HorizontalFlip(p=0.5),
                albumentations.VerticalFlip(p=0.5),
                # Shifting before the central crop is a random crop, and shares the rotation's one resampling.
                albumentations.Affine(
                    rotate=(-180, 180),
                    translate_percent={"x": (-shift, shift), "y": (-shift, shift)},
                    interpolation=cv2.INTER_CUBIC,
                    border_mode=cv2.BORDER_REFLECT_101,
                    p=1,
                ),
                albumentations.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.1, hue=0, p=1),
            ]
        )

    def __call__(self, rgb: ByteArray, seed: int) -> ByteArray:
        """Return a frame that depends only on the image and the seed."""
        self.transform.set_random_seed(seed)
        return self.readout.frame(self.transform(image=rgb)["image"])

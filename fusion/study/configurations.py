"""The study's augmentation configurations, by name, and the albumentations pipeline of each."""

import re
from dataclasses import dataclass
from typing import Any

from fusion.data.arrays import ByteArray
from fusion.data.errors import FusionError
from fusion.features.framing.grey import cut_frame
from fusion.features.training.augment import albumentations

PAPER = {
    "Original": ("rotation", "zoom", "flip"),
    "Rotation + Flip": ("rotation", "flip"),
    "Rotation": ("rotation",),
    "Flips": ("flips",),
    "Zoom": ("zoom",),
    "None": (),
}
# Every configuration crops at random unless it is "centred".
STEPS = ("rotation", "zoom", "centred", "flip", "flips", "turns", "brightness", "contrast", "noise", "blur")
ZOOM = (1.25, 1.43)
ASPECT = (0.9, 1.1)
# How far a crop's centre may be from the galaxy's along each axis, as a share of the frame.
SHIFT = 0.05


@dataclass(frozen=True)
class Configuration:
    """Some of `STEPS`, in their order there."""

    steps: tuple[str, ...]

    @classmethod
    def named(cls, name: str) -> Configuration:
        """Read a name from `PAPER`, or steps joined with ``+``, in any letter case."""
        words = re.findall(r"[^\W_]+", name.lower())
        steps = {step for word in words for step in PAPER.get(word.capitalize(), (word,))}
        if not words or steps - set(STEPS):
            raise FusionError(
                f"augmentation {name!r} is unknown. Give one of {', '.join(PAPER)}, "
                f"or join any of these with +: {', '.join(STEPS)}."
            )
        return cls(tuple(step for step in STEPS if step in steps))

    @property
    def name(self) -> str:
        """The paper's name for it, or else its steps."""
        own = " + ".join(step.capitalize() for step in self.steps)
        return next((name for name, steps in PAPER.items() if steps == self.steps), own)

    def usual_zoom(self, zoom: tuple[float, float]) -> float:
        """Return the mean enlargement in training, which is the one to evaluate at."""
        return sum(zoom) / 2 if "zoom" in self.steps else 1.0


class TurnAndCrop(albumentations.ImageOnlyTransform):
    """Rotation, crop, zoom and stretch as one transform, so that only the frame's own pixels are ever computed."""

    def __init__(self, size: int, degrees: float, zoom: tuple[float, float] | None, shift: int) -> None:
        super().__init__(p=1)
        self.size, self.degrees, self.zoom, self.shift = size, degrees, zoom, shift

    def get_params(self) -> dict[str, Any]:
        draw, whole = self.py_random.uniform, self.py_random.randint
        return {
            "zoom": draw(*self.zoom) if self.zoom else 1,
            "degrees": draw(-self.degrees, self.degrees),
            "aspect": draw(*ASPECT) if self.zoom else 1,
            "shift": (whole(-self.shift, self.shift), whole(-self.shift, self.shift)),
        }

    def apply(self, img: ByteArray, *args: Any, **params: Any) -> ByteArray:
        return cut_frame(img, self.size, params["zoom"], params["degrees"], params["aspect"], params["shift"])


def transforms(configuration: Configuration, size: int, zoom: tuple[float, float]) -> list[Any]:
    """Return the albumentations transforms that make a training frame of a grey square."""
    steps = configuration.steps
    shift = 0 if "centred" in steps else round(SHIFT * size)
    later = [
        ({"flip", "flips"}, albumentations.HorizontalFlip(p=0.5)),
        ({"flips"}, albumentations.VerticalFlip(p=0.5)),
        ({"turns"}, albumentations.RandomRotate90(p=1)),
        ({"brightness"}, albumentations.RandomBrightnessContrast(0.1, 0, p=1)),
        ({"contrast"}, albumentations.RandomBrightnessContrast(0, 0.2, p=1)),
        ({"noise"}, albumentations.GaussNoise(std_range=(0, 0.03), p=1)),
        ({"blur"}, albumentations.GaussianBlur(blur_limit=(5, 5), sigma_limit=(0.3, 1), p=0.5)),
    ]
    first = TurnAndCrop(size, 180 * ("rotation" in steps), zoom if "zoom" in steps else None, shift)
    return [first, *(transform for names, transform in later if names & set(steps))]

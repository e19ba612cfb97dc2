"""What a study trains, and its grid of cells. The defaults are the paper's."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fusion.data.errors import FusionError, require_range
from fusion.study.configurations import PAPER, ZOOM, Configuration

FRACTIONS = (0.1, 0.25, 0.5, 1.0)
MAX_CELLS = 2000


@dataclass(frozen=True)
class StudySettings:
    """What all cells share. A frame of ``image_size`` pixels spans ``field`` of a cutout, before any ``zoom``.

    ``architecture`` is a timm model, trained from scratch. ``split_seed`` fixes the split and the nested subsets.
    """

    architecture: str = "efficientnet_b0"
    image_size: int = 224
    field: float = 224 / 424
    zoom: tuple[float, float] = ZOOM
    batch_size: int = 128
    learning_rate: float = 1e-3
    patience: int = 8
    split_seed: int = 42

    def __post_init__(self) -> None:
        require_range("image size", self.image_size, 32, 1024)
        require_range("field", self.field, 0.1, 1)
        require_range("the least zoom", self.zoom[0], 1, 4)
        require_range("the greatest zoom", self.zoom[1], self.zoom[0], 4)
        require_range("batch size", self.batch_size, 4, 4096)
        require_range("learning rate", self.learning_rate, 1e-9, 1)
        require_range("patience", self.patience, 1, 1000)


@dataclass(frozen=True)
class Cell:
    """One model: an augmentation configuration, a ``fraction`` of the training set and a ``seed``."""

    configuration: Configuration
    fraction: float
    seed: int

    @property
    def name(self) -> str:
        """The name of its folder, such as rotation-flip-25-seed0."""
        return f"{self.configuration.name.lower().replace(' + ', '-')}-{100 * self.fraction:g}-seed{self.seed}"

    def __str__(self) -> str:
        return f"{self.configuration.name}, {100 * self.fraction:g}%, seed {self.seed}"


@dataclass(frozen=True)
class Grid:
    """Every combination of these is a cell."""

    configurations: tuple[Configuration, ...]
    fractions: tuple[float, ...]
    seeds: int

    @classmethod
    def of(cls, augmentations: Sequence[str] | None, fractions: Sequence[float] | None, seeds: int) -> Grid:
        """Check a grid. Fractions are percentages if any is above 1."""
        names = list(PAPER) if augmentations is None else augmentations
        configurations = tuple(dict.fromkeys(map(Configuration.named, names)))
        shares = FRACTIONS if fractions is None else fractions
        unit = 100 if max(shares, default=0) > 1 else 1
        for share in shares:
            require_range("a percentage" if unit == 100 else "a fraction", share, 0.0001 * unit, unit)
        require_range("seeds", seeds, 1, 100)
        grid = cls(configurations, tuple(sorted({round(share / unit, 6) for share in shares})), seeds)
        if not 0 < (count := len(configurations) * len(grid.fractions) * seeds) <= MAX_CELLS:
            raise FusionError(f"the grid has {count:,} cells; it must have 1 to {MAX_CELLS:,}.")
        return grid

    @property
    def cells(self) -> list[Cell]:
        """The cells, by configuration, then fraction, then seed."""
        return [Cell(*each) for each in itertools.product(self.configurations, self.fractions, range(self.seeds))]

"""Galaxy morphology from cutouts and patchy catalogues. Each command is one function here."""

from importlib import import_module
from pathlib import Path

import lazy_loader

__version__ = "0.4.0"

# Python started in a clone imports this folder and not the installed package. The other parts then lie beside it.
if not (Path(__file__).parent / "data").exists():
    __path__.append(str(Path(__file__).parents[1]))

# The names in __init__.pyi are loaded on first use, so that importing the package does not start torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Morphometry and features import nothing of each other, and are joined here so that `measure(image)` has the U-Net too.
import_module("fusion.morphometry.separator").provide(
    lambda: import_module("fusion.features.crowding.separate").separate_light
)

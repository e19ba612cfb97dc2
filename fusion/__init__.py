"""Galaxy morphology from cutouts and patchy catalogues. Each command is one function here."""

from pathlib import Path

import lazy_loader

__version__ = "0.4.0"

# Python started in a clone imports this folder and not the installed package. The other parts then lie beside it.
if not (Path(__file__).parent / "data").exists():
    __path__.append(str(Path(__file__).parents[1]))

# The names in __init__.pyi are loaded on first use, so that importing the package does not start torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

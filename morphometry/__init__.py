"""Pixels to concentration, asymmetry, smoothness, Gini and M20."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusion.morphometry.batch import measure_galaxies, measure_morphometry
    from fusion.morphometry.cutouts import measure_cutout
    from fusion.morphometry.engine import measure
    from fusion.morphometry.flags import Caution, Flag
    from fusion.morphometry.result import STATISTICS, Morphometry
    from fusion.morphometry.settings import MorphometrySettings

__all__ = [
    "STATISTICS",
    "Caution",
    "Flag",
    "Morphometry",
    "MorphometrySettings",
    "measure",
    "measure_cutout",
    "measure_galaxies",
    "measure_morphometry",
]

# Loaded on first use, so that reading a table of results does not start numba.
_MODULES = {
    "STATISTICS": "result",
    "Caution": "flags",
    "Flag": "flags",
    "Morphometry": "result",
    "MorphometrySettings": "settings",
    "measure": "engine",
    "measure_cutout": "cutouts",
    "measure_galaxies": "batch",
    "measure_morphometry": "batch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

"""Where morphometry is handed the step that tells whose light is whose, which it does not import."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusion.data.images.lights import Field, Lights, Separator

_provider: Callable[[], Separator]


def provide(provider: Callable[[], Separator]) -> None:
    """Name a function that returns the step. It is not called until a galaxy needs it."""
    global _provider
    _provider = provider


def separate(field: Field) -> Lights:
    """Run the step."""
    return _provider()(field)

"""Errors that a user can act on. The command prints them without a traceback."""

import errno
from collections.abc import Iterable
from itertools import islice


class FusionError(Exception):
    """Bad input, or a step that cannot run. The message says what, where and what to do next."""

    exit_code = 1


class UsageError(FusionError):
    """Options that cannot be understood, or that do not go together."""

    exit_code = 2


class GalaxyError(FusionError):
    """One galaxy cannot be read or measured. A batch lists it and goes on."""


class NewerFormatError(FusionError):
    """A store is from a later release, and must be neither read nor replaced."""


class LeakageError(FusionError):
    """A score would be computed on galaxies that shaped the model."""

    exit_code = 3


def is_full_disk(error: BaseException) -> bool:
    """Tell whether an error is a full disk, a spent quota or a file past the size allowed."""
    # safetensors gives the system's error number in its message only.
    return any(
        getattr(error, "errno", None) == number or f"(os error {number})" in str(error)
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    )


def examples(values: Iterable[object], most: int = 5) -> str:
    """Quote the first few values for a message."""
    shown = [repr(str(value)) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def require_choice(name: str, value: object, allowed: Iterable[object]) -> None:
    """Refuse a setting that is not one of the allowed values."""
    allowed = list(allowed)
    if value not in allowed:
        raise FusionError(f"{name} must be one of {', '.join(map(str, allowed))}; got {value!r}.")


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a setting outside ``low`` to ``high``, both included."""
    if not low <= value <= high:
        raise FusionError(f"{name} must be between {low} and {high}; got {value}.")

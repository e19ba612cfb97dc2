"""Find images that show the same pixels."""

from collections.abc import Sequence
from typing import NamedTuple

from fusion.data.fingerprint import digest, thumbnail


class Copy(NamedTuple):
    """Two images of one galaxy, by their places in the sequences searched."""

    first: int
    second: int
    exact: bool
    score: float
    angle: float = 0.0
    flip: bool = False
    scale: float = 1.0
    shift: float = 0.0


def find_copies(first: Sequence[bytes], second: Sequence[bytes] | None = None) -> list[Copy]:
    """Return the pairs with identical pixels within `first`, or between `first` and `second`."""
    places: dict[bytes, list[int]] = {}
    for i, record in enumerate(first):
        if thumbnail(record).std() > 0.5:
            places.setdefault(digest(record), []).append(i)
    return sorted(
        Copy(i, j, True, 1.0)
        for j, record in enumerate(first if second is None else second)
        for i in places.get(digest(record), [])
        if second is not None or i < j
    )

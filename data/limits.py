"""Limits on a cutout, checked before its pixels are read."""

from fusion.data.errors import GalaxyError

MIN_SIDE, MAX_SIDE, MAX_PLANES = 8, 8192, 16


def check_size(where: object, height: int, width: int, planes: int = 1) -> None:
    """Refuse an image too small to show a galaxy or too large to be a cutout."""
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise GalaxyError(f"{where}: the image is {width}×{height} pixels; a side must be {MIN_SIDE} to {MAX_SIDE}")
    if not 1 <= planes <= MAX_PLANES:
        raise GalaxyError(f"{where}: the image has {planes} planes; the limit is {MAX_PLANES}")

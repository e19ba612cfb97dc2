"""A small record of a cutout's pixels, from which copies of it can be recognised once the cutout is gone.

A fingerprint is one version byte, a 16-byte digest of the exact pixels, and a 96×96 grey thumbnail of the central
square, one byte a pixel in row order. Everything the matcher searches by is derived from these at match time.
"""

import hashlib

import cv2
import numpy as np
from numpy.typing import NDArray

from fusion.data.storage.spill import Spilled

Record = bytes | Spilled

FINGERPRINT_VERSION = 1
SIDE = 96
_DIGEST_BYTES = 16
_HEADER_BYTES = 1 + _DIGEST_BYTES
FINGERPRINT_BYTES = _HEADER_BYTES + SIDE * SIDE
_BLANK_RANGE = 2.5  # grey levels

# Bytes hold the square root of the grey level: averaged sky noise is finer than one level of the original.
_GREY_OF_BYTE = (np.arange(256) ** 2 / 255).astype(np.float32)


def fingerprint(rgb: NDArray[np.uint8]) -> bytes:
    """Return the fingerprint, `FINGERPRINT_BYTES` long, of an H×W×3 image of any size."""
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.size == 0:
        raise ValueError(f"rgb must be a uint8 array of shape (height, width, 3), got {rgb.dtype} {rgb.shape}")
    rgb = np.ascontiguousarray(rgb)
    height, width = rgb.shape[:2]
    hasher = hashlib.sha256(f"{height}x{width}".encode())
    hasher.update(rgb.data)

    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    # Luma is the one mix of the bands that both JPEG and conversion to grey preserve.
    grey = cv2.cvtColor(rgb[top : top + side, left : left + side].astype(np.float32), cv2.COLOR_RGB2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA if side >= SIDE else cv2.INTER_CUBIC)
    stored = np.rint(np.sqrt(255 * np.clip(small, 0, 255))).astype(np.uint8)
    return bytes([FINGERPRINT_VERSION]) + hasher.digest()[:_DIGEST_BYTES] + stored.tobytes()


def digest(record: Record) -> bytes:
    """Return the part of a fingerprint that is equal only for images with the same shape and pixels."""
    return _checked_head(record)[1:]


def thumbnail(record: Record) -> NDArray[np.float32]:
    """Return a fingerprint's `SIDE`×`SIDE` picture, in grey levels from 0 to 255."""
    return _GREY_OF_BYTE.take(_stored(record)).reshape(SIDE, SIDE)


def is_blank(record: Record) -> bool:
    """Tell whether a fingerprint's picture is too flat to show anything."""
    stored = _stored(record)
    return bool(_GREY_OF_BYTE[stored.max()] - _GREY_OF_BYTE[stored.min()] <= _BLANK_RANGE)


def _stored(record: Record) -> NDArray[np.uint8]:
    _checked_head(record)
    return np.frombuffer(bytes(record), np.uint8, offset=_HEADER_BYTES)


def _checked_head(record: Record) -> bytes:
    head = bytes((record.head if isinstance(record, Spilled) else record)[:_HEADER_BYTES])
    if len(record) != FINGERPRINT_BYTES or head[0] != FINGERPRINT_VERSION:
        raise ValueError(
            f"a fingerprint must be {FINGERPRINT_BYTES} bytes of version {FINGERPRINT_VERSION}, got {len(record)} bytes"
            f" of version {head[0] if head else 'none'}: it is damaged, or was written by a later release"
        )
    return head

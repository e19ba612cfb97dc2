import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.fingerprint import FINGERPRINT_BYTES, FINGERPRINT_VERSION, SIDE, digest, fingerprint, thumbnail


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@given(st.integers(1, 300), st.integers(1, 300))
def test_length_is_fixed_and_under_ten_kilobytes(height, width):
    assert len(fingerprint(noise(height, width))) == FINGERPRINT_BYTES < 10_000


@given(st.integers(0, 255), st.integers(1, 300))
def test_thumbnail_keeps_the_grey_level(level, side):
    stored = thumbnail(fingerprint(np.full((side, side, 3), level, np.uint8)))
    # Half a byte of the square-root scale.
    assert np.abs(stored - level).max() <= np.sqrt(level / 255) + 0.01


def test_stored_layout_is_version_digest_then_square_roots_of_luma():
    rgb = np.zeros((SIDE, SIDE, 3), np.uint8)
    rgb[0, 1:4] = 255 * np.eye(3, dtype=np.uint8)
    record = fingerprint(rgb)
    assert record[0] == FINGERPRINT_VERSION == 1
    assert record[1:17].hex() == digest(record).hex() == "d301eef6e676c82d594797f4280fcf95"
    assert list(record[17:22]) == [0, *(round(255 * weight**0.5) for weight in (0.299, 0.587, 0.114)), 0]


def test_digest_sees_one_level_of_one_pixel_and_the_shape():
    rgb = noise(200, 300)
    changed = rgb.copy()
    changed[0, 0, 2] ^= 1
    assert len({digest(fingerprint(image)) for image in (rgb, changed, rgb.reshape(300, 200, 3))}) == 3


def test_memory_layout_does_not_matter():
    rgb = noise(120, 120)
    assert fingerprint(np.asfortranarray(rgb)) == fingerprint(rgb)


def test_an_oblong_image_keeps_its_central_square():
    rgb = noise(120, 200)
    assert np.array_equal(thumbnail(fingerprint(rgb)), thumbnail(fingerprint(rgb[:, 40:160])))


@pytest.mark.parametrize("image", [np.zeros((9, 9, 3)), noise(9, 9)[..., 0], noise(9, 9)[..., :2], noise(0, 9)])
def test_other_arrays_are_refused(image):
    with pytest.raises(ValueError, match="uint8 array of shape"):
        fingerprint(image)


@pytest.mark.parametrize("damage", [lambda record: record[:-1], lambda record: b"\xff" + record[1:], lambda _: b""])
def test_damaged_or_newer_fingerprints_are_refused(damage):
    with pytest.raises(ValueError, match="damaged, or was written by a later release"):
        thumbnail(damage(fingerprint(noise(9, 9))))

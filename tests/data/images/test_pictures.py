import numpy as np
import pytest
from PIL import Image

from fusion.data.errors import GalaxyError
from fusion.data.images.pictures import read_picture

NOISE = np.random.default_rng(0).integers(256, size=(61, 83, 3), dtype=np.uint8)
TURNED = Image.Exif()
TURNED[0x0112] = 6


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}, {"exif": TURNED}]
)
def test_a_jpeg_has_the_pixels_that_stored_fingerprints_were_made_from(options, tmp_path):
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg", **options)
    with Image.open(path) as picture:
        assert np.array_equal(read_picture(path), picture)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lost", [20, 1500])
def test_a_jpeg_that_was_cut_short_is_refused_in_silence(lost, progressive, tmp_path, capfd):
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg", progressive=progressive)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(GalaxyError, match="truncated"):
        read_picture(path)
    assert not capfd.readouterr().err

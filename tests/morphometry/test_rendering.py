import numpy as np
import pytest
from PIL import Image

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.source import open_source
from fusion.morphometry import MorphometrySettings, measure_cutout, measure_morphometry
from fusion.morphometry.rendering import picture_refusal, require_invertible, signs_of, source_refusal

INVERT = MorphometrySettings(invert=True)
RED, BLUE = np.array([0.45, 1, 1.45, 1.85]), np.array([0.72, 1, 1.15, 1.25])


def as_grz(flux):
    return legacy_rgb(flux[..., [3, 1, 0]])


def as_griz(flux):
    shifted = np.maximum(1.5 * np.array([6.0, 3.4, 3.0, 2.2]) * flux + 0.03, 0)
    mean = np.maximum(shifted.mean(axis=-1), 1e-6)
    g, r, i, z = np.minimum(np.moveaxis(shifted, -1, 0) * np.arcsinh(20 * mean) / (20**0.5 * mean), 1)
    return np.rint(255 / 4 * np.dstack([3 * z + i, 2 * i + 2 * r, r + 3 * g])).astype(np.uint8)


@pytest.fixture
def observed(sersic):
    """Return g, r, i and z of one galaxy on a sky of the survey's noise."""
    light = sersic(160, 12, flux=150)[..., None]
    noise = np.array([0.002, 0.0035, 0.005, 0.009])
    return lambda colour, seed=0, depth=1: (
        light * colour + depth * noise * np.random.default_rng(seed).standard_normal((160, 160, 4))
    )


@pytest.mark.parametrize("colour", [RED, BLUE])
def test_a_griz_picture_is_refused_and_its_grz_picture_inverted(observed, colour):
    assert measure_cutout(Cutout(as_grz(observed(colour))), INVERT).r50 == pytest.approx(12, rel=0.1)
    with pytest.raises(GalaxyError, match="DR10"):
        measure_cutout(Cutout(as_griz(observed(colour))), INVERT)


def test_a_picture_without_noise_is_inverted(observed):
    assert picture_refusal(signs_of(as_grz(observed(RED, depth=0)))) is None


@pytest.mark.parametrize(("colour", "depth", "quality"), [(BLUE, 1, 90), (RED, 1, 75), (RED, 0.3, 75)])
def test_jpegs_are_judged_as_a_source(observed, tmp_path, colour, depth, quality):
    for render in (as_grz, as_griz):
        (folder := tmp_path / render.__name__).mkdir()
        for seed in range(12):
            Image.fromarray(render(observed(colour, seed, depth))).save(folder / f"{seed}.jpg", quality=quality)
    assert measure_morphometry(tmp_path / "as_grz", tmp_path / "a", settings=INVERT, workers=1).complete == 12
    with pytest.raises(FusionError, match=r"0\.jpg and the pictures with it.*DR10.*ls-dr9"):
        measure_morphometry(tmp_path / "as_griz", tmp_path / "b", settings=INVERT, workers=1)
    assert not (tmp_path / "b" / "morphometry.parquet").exists()


def test_real_grz_pictures_pass_and_other_stretches_do_not(real_data):
    galaxies = open_source(real_data / "galaxy10-1000" / "catalogue.csv").galaxies()
    require_invertible(galaxies)
    assert not any(picture_refusal(signs_of(read_cutout(galaxy).pixels)) for galaxy in galaxies[::20])
    for name in ("gz-decals-16", "gz-rings-470/catalogue.csv", "gz2-folders-1250"):
        with pytest.raises(FusionError, match="this stretch cannot be inverted"):
            require_invertible(open_source(real_data / name).galaxies()[:20])


def test_tight_crops_of_real_grz_pictures_are_not_taken_for_griz(real_data):
    galaxies = open_source(real_data / "galaxy10-1000" / "catalogue.csv").galaxies()[::20]
    assert source_refusal([signs_of(read_cutout(galaxy).pixels[96:160, 96:160]) for galaxy in galaxies]) is None

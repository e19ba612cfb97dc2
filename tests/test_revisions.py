"""Cached results are trusted for as long as their method keeps its revision, so a change of result must raise it."""

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from safetensors.numpy import load_file, save_file

import fusion
from fusion.data.copies.matching import load_roster
from fusion.data.fingerprint import thumbnail
from fusion.data.images.decoding import read_rgb
from fusion.data.storage.currency import REVISIONS
from fusion.model.modalities.registry import modalities

# By method, its revision and what that revision gives for the galaxy below.
GIVEN = {
    "pictures": (1, [22.9906, 23.3893, 23.2604]),
    "fits": (3, [48.2446, 49.2463, 48.3097]),
    "embedding": (1, [-0.1377, -1.3251, 0.2151]),
    "morphometry": (3, [2.8038, 0.0054, 0.5217, -1.6279]),
    "outline": (1, [-0.5131, -0.3558, -1.166]),
    "light": (1, [5.1851, 5.0737, 4.7914]),
    "matching": (3, [23.3663, 23.1779, 23.1109]),
}


def spiral_with_a_star():
    y, x = np.mgrid[:96, :96] - 47.5
    radius, angle = np.hypot(x, 1.4 * y), np.arctan2(1.4 * y, x)
    disc = np.exp(-radius / 7) * (1 + 0.5 * np.cos(2 * angle - radius / 4))
    star = np.exp(-((x - 25) ** 2 + (y + 14) ** 2) / 6)
    return (disc + star)[..., None] * [1, 0.8, 0.6] + np.random.default_rng(0).normal(0, 0.004, (96, 96, 3))


def summary(image):
    """Return a few numbers that depend on where the light is, and on how much there is."""
    weights = np.random.default_rng(1).random((3, np.size(image))) ** 8
    return weights @ np.ravel(image) / weights.sum(axis=1)


@pytest.fixture(scope="module")
def results(tmp_path_factory, foreign_backbone):
    folder, flux = tmp_path_factory.mktemp("revisions"), spiral_with_a_star()
    Image.fromarray((20 + 180 * flux).clip(0, 255).astype(np.uint8)).save(folder / "picture.png")
    fits.writeto(folder / "image.fits", flux[..., 0])
    (folder / "catalogue.csv").write_text("id,file\npicture,picture.png\nimage,image.fits\n")
    # Weights that no release of torch or transformers draws otherwise.
    weights, rng = foreign_backbone.copy(folder / "backbone") / "model.safetensors", np.random.default_rng(2)
    stored = sorted(load_file(weights).items())
    save_file({name: rng.normal(0, 0.3, each.shape).astype(np.float32) for name, each in stored}, weights)

    source = fusion.open_source(folder / "catalogue.csv")
    picture, image = source.galaxies()
    features = fusion.extract_features(source, folder / "run", backbone=weights.parent, precision="fp32").features
    (folder / "linear.csv").write_text("id,file\nimage,image.fits\n")
    measured = fusion.measure_morphometry(folder / "linear.csv", folder / "linear").table.set_index("id")
    return {
        "pictures": summary(read_rgb(picture)),
        "fits": summary(read_rgb(image)),
        "embedding": features.embeddings[features.ids.get_loc("picture"), :3],
        "morphometry": measured.loc["image", ["concentration", "asymmetry", "gini", "m20"]].to_numpy(float),
        **{
            name: modalities()[name].table(source, None).loc["picture"].to_numpy()[1:7:2]
            for name in ("outline", "light")
        },
        "matching": summary(thumbnail(load_roster(source, None).loc["picture", "fingerprint"])),
    }


@pytest.mark.parametrize("method", REVISIONS)
def test_a_method_gives_what_its_revision_gave(results, method):
    revision, expected = GIVEN[method]
    assert REVISIONS[method] == revision, f"record what the new revision gives: {results[method].round(4).tolist()}"
    assert results[method] == pytest.approx(expected, rel=2e-3, abs=1e-3), "raise its number in REVISIONS"

import numpy as np
import pytest

from fusion.data.copies.matching import load_roster
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.simulate import CLASSES, simulate_galaxy
from fusion.data.sources.source import in_memory, open_source
from fusion.model.looks import beyond, looks, usual_limits
from fusion.model.novelty import Novelty

WIDTH = 128
SCALES, CENTRES = 1 / np.sqrt(1 + np.arange(WIDTH)), np.random.default_rng(0).normal(0, 0.2, (10, WIDTH))


def embeddings(rng, codes):
    """Classes in a cloud with long and short axes, whose galaxies lie at very different distances."""
    return CENTRES[codes] + SCALES * rng.normal(size=(len(codes), WIDTH)) * rng.lognormal(0, 0.15, (len(codes), 1))


def fitted(x, codes):
    return Novelty.fit(x, codes, np.full(4, np.nan), x[:0])


def flagged(novelty, x):
    return novelty(x, np.full((len(x), 4), np.nan))[0] > 1


def unlike(novelty, x):
    return novelty.of_batch(x, flagged(novelty, x).sum())


def looks_of(images):
    return looks(load_roster(in_memory(images), None))


def cropped(images):
    return [rgb[len(rgb) // 4 : -len(rgb) // 4, len(rgb) // 4 : -len(rgb) // 4] for rgb in images]


def share_beyond(trained, images):
    limits = usual_limits(looks_of(trained), np.zeros(len(trained), int))
    return (np.max(beyond(limits, looks_of(images)), axis=0) > 1).mean()


@pytest.mark.parametrize(("classes", "labels"), [(2, 7), (2, 14), (10, 7), (10, 14), (5, 200)])
def test_few_ordinary_galaxies_are_flagged_at_any_sample_size(classes, labels):
    rng, codes, shares = np.random.default_rng(labels), np.repeat(np.arange(classes), labels), []
    for _ in range(20):
        novelty, new = fitted(embeddings(rng, codes), codes), embeddings(rng, rng.integers(classes, size=500))
        shares.append(flagged(novelty, new).mean())
        assert flagged(novelty, new + 0.7).all()
    assert np.mean(shares) < 0.025
    assert np.quantile(shares, 0.9) <= 0.05


@pytest.mark.parametrize("labels", [7, 300])
def test_no_size_or_mix_of_classes_makes_a_batch_unlike_the_training_set(labels):
    rng, codes = np.random.default_rng(1), np.repeat(np.arange(5), labels)
    novelty = fitted(trained := embeddings(rng, codes), codes)
    assert unlike(novelty, trained) == unlike(novelty, trained[codes == 0]) == ""
    for size in (1, 2, 5, 30, 1000, 100_000):
        for classes in (1, 5):
            assert unlike(novelty, embeddings(rng, rng.integers(classes, size=size))) == ""


def test_a_shift_that_flags_few_galaxies_is_found_in_a_batch_and_a_slight_one_never_is():
    rng, codes = np.random.default_rng(2), np.repeat(np.arange(5), 100)
    novelty, new = fitted(embeddings(rng, codes), codes), embeddings(rng, rng.integers(5, size=20_000))
    assert flagged(novelty, new + 0.09).mean() < 0.15
    assert "no mix of the training classes" in unlike(novelty, new[:50] + 0.09)
    assert unlike(novelty, new + 0.02) == ""


def test_a_rare_class_is_not_novel_for_being_rare():
    rng, codes = np.random.default_rng(3), np.repeat([0, 1], [2000, 10])
    wide = np.where(codes == 1, 2.5, 1)[:, None]
    novelty = fitted(embeddings(rng, codes) * wide, codes)
    assert flagged(novelty, 2.5 * embeddings(rng, np.ones(200, int))).mean() < 0.35


def test_the_field_of_view_hides_no_star_and_makes_none():
    rng = np.random.default_rng(4)
    images = [simulate_galaxy(kind, rng).rgb() for kind in CLASSES * 16]
    stars = [simulate_galaxy("star", rng).rgb() for _ in range(10)]
    assert share_beyond(cropped(images[:50]), images[50:]) <= 0.05
    assert share_beyond(images[:50], cropped(images[50:])) <= 0.05
    assert share_beyond(images[:50], [rgb[::2, ::2] for rgb in images[50:]]) <= 0.05
    assert share_beyond(cropped(images[:50]), stars) == 1


def test_real_galaxies_keep_their_sky_and_size_in_any_field_but_not_in_another_survey(real_data):
    sdss, decals = (
        [read_rgb(galaxy) for galaxy in open_source(real_data / name).galaxies()[::step]]
        for name, step in (("gz2-folders-1250", 12), ("gz-rings-470/catalogue.csv", 5))
    )
    for images in (sdss, decals):
        assert share_beyond(cropped(images[::4]), images) <= 0.05
        assert share_beyond(images[::4], cropped(images)) <= 0.05
    # The largest galaxies could have brightened their own sky, and are left to the embedding.
    assert share_beyond(sdss, decals) > 0.75

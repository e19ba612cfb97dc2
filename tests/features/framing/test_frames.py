import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fusion
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.backbones.settings import SPAN, EncoderSettings
from fusion.features.framing.following import Caution
from fusion.features.framing.frames import cut_views, first_frame
from fusion.features.framing.locate import locate

CENTRE = EncoderSettings("centre", 224, 1, tokens=88, span=SPAN)
SEEN = np.hypot(*np.mgrid[:224, :224] - 111.5) < 72


def field(*sources, side=256):
    """Noisy sky with round sources, each an offset in x and y, a σ and a height."""
    y, x = np.mgrid[:side, :side] + 0.5 - side / 2
    light = sum(height * np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * sigma**2)) for a, b, sigma, height in sources)
    return (light[..., None] + np.random.default_rng(0).normal(30, 3, (side, side, 3))).clip(0, 255).astype(np.uint8)


@given(st.floats(6, 25), st.integers(-50, 50), st.integers(-50, 50))
def test_a_gaussian_is_found_and_measured(sigma, x, y):
    target = locate(field((x, y, sigma, 180)))
    assert (target.x - 128, target.y - 128) == pytest.approx((x, y), abs=1.6)
    # The radius at which the smoothed profile falls to 15%.
    assert target.size == pytest.approx(np.hypot(sigma, 2) * (-2 * np.log(0.15)) ** 0.5, rel=0.04)
    assert target.sky == pytest.approx((30, 30, 30), abs=1.5)


@pytest.mark.parametrize(
    "change",
    [
        lambda rgb: rgb[50:-50, 50:-50],
        lambda rgb: rgb[60:, 30:-60],
        lambda rgb: np.pad(rgb, ((100, 100), (100, 100), (0, 0))),
        lambda rgb: cv2.resize(rgb, (640, 640), interpolation=cv2.INTER_CUBIC),
    ],
    ids=["cropped", "off centre", "padded", "enlarged"],
)
def test_the_frame_does_not_depend_on_how_the_galaxy_was_cut_out(change):
    rgb = simulate_galaxy("barred spiral", np.random.default_rng(3)).rgb()
    before, after = (
        cv2.GaussianBlur(first_frame(CENTRE, each), (0, 0), 2).astype(float) for each in (rgb, change(rgb))
    )
    assert np.abs(before - after)[SEEN].mean() < 0.1 * before[SEEN].std()


def test_a_star_neither_draws_nor_widens_the_frame():
    alone, beside = (locate(field((0, 0, 10, 120), *star)) for star in ([], [(40, 10, 3, 2000)]))
    assert (beside.x, beside.y, beside.size) == pytest.approx((alone.x, alone.y, alone.size), abs=0.5)


def test_a_touching_companion_is_brought_into_view():
    frames, caution = cut_views(CENTRE, field((0, 0, 10, 180), (34, 0, 8, 150)), 1)
    row = frames[0, 112, :, 0]
    assert caution == Caution(0)
    assert row[150:184].max() > 170 > 60 > row[184]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([(0, 0, 12, 180)], Caution(0)),
        ([(50, -30, 12, 180)], Caution.OFF_CENTRE),
        ([(50, 0, 10, 180), (-55, 0, 10, 180)], Caution.OFF_CENTRE | Caution.RIVAL),
        ([(115, 0, 12, 180)], Caution.OFF_CENTRE | Caution.CUT),
        ([(0, 0, 7, 180), (42, 0, 16, 150)], Caution.COMPANION),
    ],
)
def test_what_cannot_be_framed_is_said(sources, expected):
    assert cut_views(CENTRE, field(*sources), 1)[1] == expected


@given(arrays(np.uint8, st.tuples(st.integers(8, 40), st.integers(8, 300), st.just(3))))
def test_any_image_gives_frames(rgb):
    assert cut_views(CENTRE, rgb, 3)[0].shape == (3, 224, 224, 3)


def test_cautions_are_stored_and_cached(backbone, tmp_path):
    (tmp_path / "in").mkdir()
    for name, x in (("middle", 0), ("aside", 60)):
        cv2.imwrite(str(tmp_path / "in" / f"{name}.png"), field((x, 0, 12, 180)))
    for computed in (2, 0):
        done = fusion.extract_features(tmp_path / "in", tmp_path / "run", backbone=backbone)
        assert (done.computed, done.features.about["cautions"]) == (computed, {"aside": Caution.OFF_CENTRE.words})

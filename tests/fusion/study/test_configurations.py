import cv2
import numpy as np
import pytest

import fusion
from fusion.features.framing.grey import cut_frame, grey_square
from fusion.features.training.augment import Seeded
from fusion.study.configurations import PAPER, STEPS, ZOOM, Configuration, transforms

SIZE, SIDE, DRAWS = 100, 160, 120
# Three spots: at the centre, to its right and below it, told apart by brightness.
SPOTS = {250: (0, 0), 170: (20, 0), 90: (0, 20)}


def marked_square():
    y, x = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    return sum(value * (np.hypot(x - a, y - b) < 4) for value, (a, b) in SPOTS.items()).astype(np.uint8)[..., None]


def geometry(name):
    """Recover from the pixels of many draws where the centre went, and the linear map about it."""
    augment, square, shifts, maps = Seeded(transforms(Configuration.named(name), SIZE, ZOOM)), marked_square(), [], []
    for seed in range(DRAWS):
        frame = augment(square, seed)[..., 0]
        _, labels = cv2.connectedComponents((frame > 0).astype(np.uint8))
        spots = sorted((frame * (labels == n) for n in (1, 2, 3)), key=lambda spot: -int(spot.max()))
        centre, right, below = (np.array([m["m10"], m["m01"]]) / m["m00"] for m in map(cv2.moments, spots))
        shifts.append(centre - (SIZE - 1) / 2)
        maps.append(np.stack([right - centre, below - centre], axis=1) / 20)
    return np.array(shifts), np.array(maps)


@pytest.mark.parametrize(
    ("name", "turns", "zooms", "mirrors"),
    [
        ("Original", True, True, True),
        ("Rotation + Flip", True, False, True),
        ("Rotation", True, False, False),
        ("Flips", False, False, True),
        ("Zoom", False, True, False),
        ("None", False, False, False),
    ],
)
def test_what_each_configuration_does_and_does_not_do(name, turns, zooms, mirrors):
    shifts, maps = geometry(name)
    zoom, stretch = np.abs(np.linalg.det(maps)) ** 0.5, np.linalg.cond(maps)
    if zooms:
        assert (zoom.min(), zoom.max()) == pytest.approx(ZOOM, abs=0.02)
        assert stretch.max() == pytest.approx(1 / 0.9, abs=0.02)
    else:
        assert np.allclose([zoom, stretch], 1, atol=0.01)
    if turns:
        assert np.histogram(np.arctan2(maps[:, 1, 0], maps[:, 0, 0]), 8, (-np.pi, np.pi))[0].min() > 4
    else:
        assert np.abs(maps[:, [0, 1], [1, 0]]).max() < 0.01
    assert (np.linalg.det(maps) < 0).mean() == pytest.approx(0.5 * mirrors, abs=0.13 * mirrors)
    assert 4 < np.abs(shifts).max() < 5 * 1.55


def test_flips_are_independent_and_none_resamples_nothing():
    assert len({tuple(np.sign(np.diag(each))) for each in geometry("Flips")[1]}) == 4
    square = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 1), dtype=np.uint8)
    crops = {square[y : y + SIZE, x : x + SIZE].tobytes() for y in range(25, 36) for x in range(25, 36)}
    augment = Seeded(transforms(Configuration.named("None"), SIZE, ZOOM))
    assert {augment(square, seed).tobytes() for seed in range(20)} < crops


@pytest.mark.parametrize("name", PAPER)
def test_evaluation_shows_the_scale_of_training(name):
    frame = cut_frame(marked_square(), SIZE, Configuration.named(name).usual_zoom(ZOOM))
    seen = (frame.sum() / marked_square().sum()) ** 0.5
    assert seen == pytest.approx(np.mean(np.abs(np.linalg.det(geometry(name)[1])) ** 0.5), rel=0.02)


@pytest.mark.parametrize("step", sorted(set(STEPS) - {"centred"}))
def test_every_step_changes_pixels_and_leaves_the_square_alone(step):
    square = np.random.default_rng(0).integers(40, 200, size=(SIDE, SIDE, 1), dtype=np.uint8)
    square.flags.writeable = False
    still, moving = (Seeded(transforms(Configuration.named(n), SIZE, ZOOM)) for n in ("centred", f"centred+{step}"))
    assert all(np.array_equal(still(square, seed), cut_frame(square, SIZE)) for seed in range(3))
    frames = [moving(square, seed) for seed in range(8)]
    assert {frame.shape for frame in frames} == {(SIZE, SIZE, 1)}
    assert any(not np.array_equal(frame, cut_frame(square, SIZE)) for frame in frames)
    assert np.array_equal(frames[3], moving(square, 3))


def test_at_the_papers_size_a_frame_is_the_central_crop_of_the_channel_mean():
    rgb = np.random.default_rng(0).integers(256, size=(424, 424, 3), dtype=np.uint8)
    frame = cut_frame(grey_square(rgb, 224, 224 / 424), 224)[..., 0]
    assert np.abs(frame - rgb[100:324, 100:324].mean(axis=2)).max() < 0.5


def test_names():
    assert Configuration.named("flip+ROTATION").name == "Rotation + Flip"
    assert Configuration.named("original + noise").name == "Rotation + Zoom + Flip + Noise"
    with pytest.raises(fusion.FusionError, match="'shear' is unknown"):
        Configuration.named("shear")

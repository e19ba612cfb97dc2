import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import DisjointSet

from fusion.data.copies.search import Copy, find_copies, through_equals
from fusion.data.fingerprint import fingerprint
from fusion.data.images.pictures import read_picture
from fusion.data.sources.simulate import CLASSES, simulate_galaxy


def galaxy(seed, kind=None, size=128, noise=True):
    return simulate_galaxy(kind or CLASSES[seed % len(CLASSES)], np.random.default_rng(seed), size, noise=noise).rgb()


def moved(rgb, angle=0, zoom=1, shift=(0, 0), flip=False, quality=75, border=cv2.BORDER_CONSTANT):
    side = len(rgb)
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), angle, zoom)
    matrix[:, 2] += shift
    image = cv2.warpAffine(cv2.flip(rgb, 1) if flip else rgb, matrix, (side, side), borderMode=border)
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)[..., ::-1]


def moved_at_random(rgb, rng):
    angle, zoom, shift = rng.uniform(0, 360), rng.uniform(0.75, 1.45), rng.uniform(-6, 6, 2)
    return moved(rgb, angle, zoom, shift, rng.random() < 0.5, int(rng.integers(50, 95)))


def generated(rgb, rng):
    """A copy as Keras's generator makes them, with a shift of 20%, zoom of 20% on each axis and shear of 15°."""
    side, angle, slant = len(rgb), rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(-15, 15))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = rotation @ [[1, -np.sin(slant)], [0, np.cos(slant)]] @ np.diag(rng.uniform(0.8, 1.2, 2))
    offset = (side - 1) / 2 * (1 - linear.sum(axis=1)) + rotation @ rng.uniform(-0.2, 0.2, 2) * side
    matrix = np.column_stack([linear, offset])
    image = cv2.warpAffine(rgb, matrix, (side, side), flags=cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE)
    return cv2.convertScaleAbs(image[:, :: rng.choice([1, -1])], alpha=rng.uniform(0.7, 1.3))


def prints(images):
    return [fingerprint(image) for image in images]


def pairs(*sides):
    return [(copy.first, copy.second) for copy in find_copies(*map(prints, sides))]


def groups(images):
    found = DisjointSet(range(len(images)))
    for pair in pairs(images):
        found.merge(*pair)
    return sorted(map(sorted, found.subsets()))


@given(
    seed=st.integers(0, 1000),
    angle=st.floats(0, 360),
    zoom=st.floats(0.75, 1.45),
    shift=st.tuples(st.floats(-6, 6), st.floats(-6, 6)),
    flip=st.booleans(),
)
def test_a_copy_is_found_with_its_pose(seed, angle, zoom, shift, flip):
    original = galaxy(seed)
    (copy,) = find_copies(prints([original, moved(original, angle, zoom, shift, flip)]))
    assert (copy.first, copy.second, copy.exact, copy.flip) == (0, 1, False, flip)
    assert abs((copy.angle - angle + 180) % 360 - 180) < 1
    assert copy.scale == pytest.approx(zoom, rel=0.02)
    assert copy.shift == pytest.approx(np.hypot(*shift) / 128 / max(zoom, 1), abs=0.005)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda rgb: cv2.resize(rgb, (128, 128), interpolation=cv2.INTER_AREA), id="smaller"),
        pytest.param(lambda rgb: cv2.resize(rgb, (424, 424)), id="larger"),
        pytest.param(lambda rgb: rgb[:224, 32:], id="corner crop"),
        pytest.param(lambda rgb: rgb[28:-28], id="oblong"),
        pytest.param(lambda rgb: moved(rgb, 45, 0.75, border=cv2.BORDER_REFLECT), id="reflected"),
        pytest.param(lambda rgb: cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB), id="grey"),
        pytest.param(lambda rgb: cv2.convertScaleAbs(rgb, alpha=1.3, beta=10), id="brighter"),
        pytest.param(lambda rgb: np.maximum(rgb, 50) - 50, id="sky clipped to black"),
    ],
)
def test_other_edits_do_not_hide_a_copy(change):
    originals = [galaxy(seed, size=256) for seed in range(3)]
    assert pairs(originals, [change(image) for image in originals]) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("noise", [True, False])
def test_different_ellipticals_do_not_match(noise):
    assert pairs([galaxy(seed, "elliptical", noise=noise) for seed in range(150)]) == []


def test_the_same_padding_does_not_make_galaxies_match():
    assert pairs([moved(galaxy(seed), 30, 0.75, (5, 3)) for seed in range(60)]) == []


def with_sources(field, *sources):
    rows, columns = np.mgrid[: len(field), : len(field)] - (len(field) - 1) / 2
    light = sum(height * np.exp(-(rows**2 + (columns - x) ** 2) / 40) for x, height in sources)
    return cv2.add(field, np.repeat(light[..., None], 3, axis=2).astype(np.uint8))


def test_upright_cutouts_over_a_tenth_of_the_field_apart_are_not_copies():
    field = galaxy(0, "elliptical", 320)
    assert pairs([field[32:288, 24:280], field[32:288, 40:296]]) == [(0, 1)]
    assert pairs([field[32:288, 14:270], field[32:288, 50:306]]) == []


@pytest.mark.parametrize("height", [25, 150])
@pytest.mark.parametrize("turns", [0, 1])
def test_a_cutout_centred_on_a_neighbour_is_not_a_copy(height, turns):
    field = with_sources(galaxy(0, "sky", 320), (-25, 200), (25, height))
    on_one, on_the_other = field[32:288, 7:263], field[32:288, 57:313]
    assert pairs([on_one], [np.rot90(on_the_other, turns)]) == []


@pytest.mark.parametrize("border", [cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE])
def test_a_copy_that_was_only_shifted_is_told_from_a_neighbour_by_its_fill(border):
    originals = [galaxy(seed) for seed in range(4)]
    assert pairs(originals, [moved(image, shift=(24, -16), border=border) for image in originals]) == [
        (i, i) for i in range(4)
    ]


def test_a_shifted_copy_does_not_join_two_neighbours():
    field = with_sources(galaxy(0, "sky", 320), (-25, 150), (25, 150))
    on_one, on_the_other = field[32:288, 7:263], field[32:288, 57:313]
    assert groups([on_one, on_the_other, moved(on_the_other, 30, shift=(5, 12))]) == [[0], [1, 2]]


def test_cutouts_centred_on_the_two_members_of_a_close_pair_are_not_copies():
    field = with_sources(galaxy(0, "sky", 320), (-10, 150), (10, 150))
    on_one, on_the_other, shifted = field[32:288, 22:278], field[32:288, 42:298], field[32:288, 2:258]
    assert pairs([on_one], [on_the_other, shifted]) == [(0, 1)]


def test_too_few_images_give_no_pairs():
    one = [galaxy(0)]
    assert pairs([]) == pairs(one) == pairs(one, []) == pairs([], one) == pairs([], []) == []


def test_blank_images_are_copies_of_nothing():
    blanks = [np.full((64, 64, 3), level, np.uint8) for level in (0, 0, 90, 90, 255, 255)]
    assert pairs([*blanks, galaxy(0)]) == pairs(blanks, blanks) == []


def test_images_without_a_galaxy_match_only_themselves():
    ramp = np.broadcast_to(np.arange(128, dtype=np.uint8)[:, None, None], (128, 128, 3))
    dot = np.zeros((96, 96, 3), np.uint8)
    dot[0, 0] = 255
    images = [ramp, dot, ramp[::64, ::64], galaxy(0, "sky"), galaxy(1, "sky")]
    assert pairs(images, images) == [(i, i) for i in range(5)]


def test_identical_images_are_exact_and_share_their_copies():
    a, b = galaxy(0), galaxy(1)
    copies = find_copies(prints([a, b, moved(a, 90), a]))
    assert [copy[:3] for copy in copies] == [(0, 2, False), (0, 3, True), (2, 3, False)]
    assert [round(copy.angle) for copy in copies] == [90, 0, 270]
    assert find_copies(prints([b, a]), prints([a])) == [Copy(1, 0, True, 1.0)]


def test_pairs_on_one_side_are_left_out_between_two_sets():
    a, b, c = galaxy(0), galaxy(1), galaxy(2)
    assert pairs([a, moved(a, 10), b], [moved(b, 200), c, c]) == [(2, 0)]


def test_a_subset_is_paired_with_its_whole_as_a_search_would():
    a, b, c, blank = galaxy(0), galaxy(1), galaxy(2), np.zeros((64, 64, 3), np.uint8)
    part, whole = [b, blank, a], [a, c, moved(a, 40), b, blank, moved(c, 10), b]
    found = through_equals(prints(part), prints(whole), np.array(pairs(whole)))
    assert found == pairs(part, whole) == [(0, 3), (0, 6), (2, 0), (2, 2)]


def test_fifty_augmented_copies_form_one_group():
    rng, original = np.random.default_rng(0), galaxy(0)
    images = [moved_at_random(original, rng) for _ in range(50)]
    assert groups([*images, galaxy(1)]) == [list(range(50)), [50]]
    assert pairs([galaxy(1), original], images) == [(1, j) for j in range(50)]


@pytest.mark.parametrize("with_originals", [True, False])
def test_stretched_and_shifted_copies_are_grouped_by_galaxy(with_originals):
    rng, images = np.random.default_rng(0), []
    for original in map(galaxy, range(12)):
        images += [original if with_originals else generated(original, rng)]
        images += [generated(original, rng) for _ in range(3)]
    assert groups(images) == np.arange(48).reshape(12, 4).tolist()


def test_the_same_streaks_do_not_make_galaxies_match():
    assert pairs([moved(galaxy(seed), 30, 0.8, (25, 20), border=cv2.BORDER_REPLICATE) for seed in range(60)]) == []


def test_close_copies_do_not_hide_distant_ones():
    original = galaxy(3)
    images = [moved(original, 40 * zoom, zoom, quality=quality) for zoom in (0.8, 1.3) for quality in range(80, 95)]
    assert groups(images) == [list(range(30))]


def test_pairs_grow_linearly_with_identical_images():
    images = [galaxy(0)] * 200
    assert groups(images) == [list(range(200))]
    assert len(pairs(images)) < 400
    assert [set(side) for side in zip(*pairs(images, images), strict=True)] == [set(range(200))] * 2


@pytest.mark.parametrize("folder", ["galaxy10-1000", "gz2-tree-1000"])
@pytest.mark.parametrize(("copy", "fewest"), [(moved_at_random, 98), (generated, 97)])
def test_copies_planted_among_real_galaxies_are_found(real_data, folder, copy, fewest):
    rng = np.random.default_rng(0)
    originals = [read_picture(path) for path in sorted((real_data / folder).rglob("*.jpg"))[::10]]
    found = pairs([*originals, *(copy(image, rng) for image in originals)])
    assert set(found) <= {(i, i + 100) for i in range(100)}
    assert len(found) >= fewest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.copies import signs as counting
from fusion.data.copies.describe import DESCRIPTOR_LENGTH, DESCRIPTOR_SPLIT
from fusion.data.copies.neighbours import Neighbours, quantised


@given(st.integers(0, 1000), st.integers(1, 300))
def test_the_shortlist_is_that_of_counting_every_sign(seed, count):
    rng = np.random.default_rng(seed)
    signs, groups = rng.integers(0, 2**64, (count, 16), np.uint64), rng.integers(0, 4, count)
    differing = np.unpackbits((signs[:5, None] ^ signs).view(np.uint8), axis=2).astype(int)
    even, odd = differing[..., :512].sum(axis=2), differing[..., 512:].sum(axis=2)
    found = counting.closest(signs[:5], groups[:5], counting.tiled(signs), groups, 7)
    for row, distances in enumerate(even + np.minimum(odd, 512 - odd)):
        expected = [place for place in np.argsort(distances, kind="stable") if groups[place] != groups[row]]
        assert list(found[row]) == (expected + [-1] * 7)[:7]


@pytest.mark.parametrize("most_exact", [0, 10**9])
def test_faint_mirrored_partners_are_found_either_way(most_exact):
    originals, noise = np.random.default_rng(0).standard_normal((2, 700, DESCRIPTOR_LENGTH))
    partners = 0.35 * originals + 0.94 * noise
    partners[::2, DESCRIPTOR_SPLIT:] *= -1
    search = Neighbours(quantised(np.vstack([originals, partners]) / DESCRIPTOR_LENGTH**0.5), most_exact)
    rows = np.arange(700)
    found = search.nearest(rows, slice(700, 1400), np.arange(1400), 1, 0.12)
    assert sorted(found.tolist()) == [[row, row + 700] for row in rows]
    assert not len(search.nearest(rows, slice(700, 1400), np.tile(rows, 2), 3, 0.25))

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fusion.features.framing.bicubic import resize

sides, shares = st.integers(1, 150), st.floats(0, 0.45)


@given(st.tuples(sides, sides), st.tuples(sides, sides), st.tuples(shares, shares, shares, shares))
def test_frames_are_those_that_pillow_made_for_stored_embeddings(shape, size, margins):
    rgb = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    box = tuple(np.abs(np.subtract([0, 0, 1, 1], margins)) * (shape[::-1] * 2))
    assert np.array_equal(resize(rgb, *size, box), Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC, box))

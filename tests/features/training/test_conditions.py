import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.framing.locate import locate
from fusion.features.training.conditions import observed_otherwise

GALAXY = simulate_galaxy("elliptical", np.random.default_rng(0)).rgb()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_a_galaxy_is_still_found_in_the_middle_under_other_conditions(seed):
    changed = observed_otherwise(GALAXY, np.random.default_rng(seed))
    target = locate(changed)
    assert np.hypot(target.x - len(changed) / 2, target.y - len(changed) / 2) < 0.08 * len(changed)
    assert np.array_equal(changed, observed_otherwise(GALAXY, np.random.default_rng(seed)))

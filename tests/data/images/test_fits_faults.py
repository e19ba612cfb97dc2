import json

import numpy as np
import pandas as pd
import pytest

from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import read_cutout, read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.sources.source import open_source
from fusion.morphometry.batch import measure_galaxies

TOLERANCES = {
    "concentration": 0.04,
    "asymmetry": 0.025,
    "smoothness": 0.015,
    "gini": 0.012,
    "m20": 0.04,
    "x": 1,
    "y": 1,
}


@pytest.mark.parametrize(
    "case", ["band-per-extension", "drizzled-stale-sip", "panstarrs-asinh", "own-mask-ignored", "particle-counts"]
)
def test_an_archive_s_file_gives_the_values_of_a_plain_one(case, real_data):
    folder = real_data / "faults" / case
    expected = pd.DataFrame(json.loads((folder / "expected.json").read_text())).T
    listed = {galaxy.id: galaxy for galaxy in open_source(folder / "cat.csv").galaxies()}
    galaxies = [listed.get(name) or Galaxy(name, folder / f"{name}.fits") for name in expected.index]
    measured = measure_galaxies(galaxies, workers=1).table
    for name in expected:
        np.testing.assert_allclose(measured[name], expected[name], rtol=0, atol=TOLERANCES[name], err_msg=name)


def test_every_layout_of_a_cube_shows_the_same_galaxy(real_data):
    def shown(name):
        return read_rgb(Galaxy(name, real_data / "faults" / "cubes" / f"{name}.fits"))

    for name in ("zrg", "extensions"):
        np.testing.assert_array_equal(shown(name), shown("grz"))
    assert np.ptp(shown("science-sigma-mask"), axis=-1).max() == 0
    with pytest.raises(GalaxyError, match="plane z is blank"):
        shown("no-z")
    with pytest.raises(GalaxyError, match="plane z is blank"):
        read_cutout(Galaxy("g", real_data / "faults" / "cubes" / "no-z.fits"), band="z", companions=True)

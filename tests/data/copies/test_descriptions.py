import sqlite3
from contextlib import closing

import numpy as np

from fusion.data.copies import describe
from fusion.data.copies.anchor import layout
from fusion.data.copies.descriptions import descriptions
from fusion.data.copies.views import described
from fusion.data.fingerprint import fingerprint, thumbnail
from fusion.data.sources.simulate import CLASSES, simulate_galaxy


def test_cached_descriptions_are_the_fresh_ones_and_new_galaxies_are_not_kept(tmp_path):
    rng, cache = np.random.default_rng(0), tmp_path / "cache"
    records = [fingerprint(simulate_galaxy(kind, rng, 96).rgb()) for kind in CLASSES]
    expected = []
    for image, grey in enumerate(map(thumbnail, records)):
        inside = describe.footprint(grey)
        found, detail = layout(grey, inside), describe.detail(grey, inside)
        expected.append((found, *(described([(image, detail, each)]) for each in (found.circular, found.fitted))))
    for kept in (2, 0):
        assert list(descriptions(records, cache, kept)) == expected
    with closing(sqlite3.connect(cache)) as database, database:
        assert database.execute("SELECT count(*) FROM results").fetchone() == (2,)
        database.execute("UPDATE results SET value = (SELECT value FROM results WHERE rowid = 2)")
    assert next(descriptions(records, cache, 0))[0] == expected[1][0] != expected[0][0]

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fusion
from fusion.data.copies import provenance
from fusion.data.copies.matching import load_roster
from fusion.data.copies.provenance import Provenance
from fusion.data.fingerprint import FINGERPRINT_BYTES, digest, fingerprint, thumbnail
from fusion.data.sources.source import in_memory
from fusion.data.storage import spill
from fusion.data.storage.spill import Spilled, SpillFile

IMAGES = np.random.default_rng(0).integers(0, 256, (600, 8, 8, 3), np.uint8)


@pytest.fixture(autouse=True)
def room_for_two(monkeypatch):
    monkeypatch.setattr(spill, "BYTES_IN_MEMORY", 2 * FINGERPRINT_BYTES)
    monkeypatch.setattr(provenance, "_ROWS_AT_ONCE", 16)


def test_what_is_shelved_stands_for_its_bytes_and_leaves_no_file(tmp_path):
    records, place = [fingerprint(image) for image in IMAGES[:5]], SpillFile(tmp_path)
    kept = [place.keep(record) for record in records]
    assert list(map(type, kept)) == [bytes] * 2 + [Spilled] * 3
    assert kept == records == pickle.loads(pickle.dumps(kept))
    assert (kept[3] == kept[4], len({*kept, *records}), digest(kept[4])) == (False, 5, digest(records[4]))
    np.testing.assert_array_equal(thumbnail(kept[2]), thumbnail(records[2]))
    assert list(tmp_path.iterdir()) == []


def test_a_roster_and_its_record_never_hold_all_their_fingerprints(tmp_path):
    source, cache = in_memory(IMAGES), tmp_path / "cache"

    def record():
        roster = load_roster(source, cache)
        Provenance().adding(roster, "trained", tmp_path).adding(roster, "trained", tmp_path).write(tmp_path / "p")
        return Provenance.read(tmp_path / "p")

    record()
    tracemalloc.start()
    try:
        read, (_, peak) = record(), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(IMAGES) * FINGERPRINT_BYTES / 3
    assert list(read.galaxies["fingerprint"]) == [fingerprint(image) for image in IMAGES]


def test_training_and_prediction_are_the_same_with_fingerprints_on_the_shelf(job, finished, survey, monkeypatch):
    (job / "metrics.json").unlink()
    fusion.train(job)
    assert fusion.audit_leakage(job).verdict == "clean"
    shelved = fusion.predict(survey[0], job)
    monkeypatch.undo()
    pd.testing.assert_frame_equal(shelved, fusion.predict(survey[0], job, model=finished / "model"))
    assert 100 < shelved["in_training"].sum() < 150

import os
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fusion
from fusion.data.compute.mapping import parcels
from fusion.data.images import hdf5, rows
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.keys import fill_keys
from fusion.data.sources.simulate import CLASSES, simulate_hdf5
from fusion.data.sources.source import open_source
from fusion.features.training.pixel_cache import PixelCache

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), np.uint8)
KEYS = [Galaxy("", image).image_key for image in PIXELS]


def written(path, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=PIXELS, **storage)
    return path


def keys_of(path, cache):
    galaxies = open_source(path).galaxies()
    fill_keys(galaxies, cache)
    return [galaxy.known_key for galaxy in galaxies]


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(rows, "SECONDS_TO_SETTLE", -1)


def slabs_unpacked(action):
    rows._slab.cache_clear()
    action()
    return rows._slab.cache_info().misses


@pytest.mark.parametrize(("chunks", "slabs"), [(None, 5), ((1, 8, 8, 3), 5), ((30, 2, 2, 1), 3), ((70, 8, 8, 1), 2)])
def test_any_chunking_gives_the_same_rows_a_bounded_slab_at_a_time(tmp_path, monkeypatch, chunks, slabs):
    monkeypatch.setattr(rows, "MAX_SLAB_BYTES", PIXELS[:40].nbytes)
    path = written(tmp_path / "g.h5", chunks=chunks, compression=chunks and "gzip")
    assert slabs_unpacked(lambda: np.testing.assert_array_equal(keys_of(path, None), KEYS)) == slabs


@given(size=st.integers(1, 80), step=st.integers(1, 4))
def test_parcels_keep_the_order_and_part_no_slab_that_fits(tmp_path_factory, size, step):
    path = written(tmp_path_factory.mktemp("parcels") / "g.h5", chunks=(20, 4, 4, 1))
    found = [[each.container.row for each in parcel] for parcel in parcels(open_source(path).galaxies()[::step], size)]
    assert [row for parcel in found for row in parcel] == list(range(0, 70, step))
    assert max(map(len, found)) <= size
    assert size < 20 or sum(len({row // 20 for row in parcel}) for parcel in found) == 4


def test_keys_are_cached_until_the_file_changes_even_under_its_old_date(tmp_path, settled):
    path, cache = written(tmp_path / "g.h5"), tmp_path / "cache"
    assert keys_of(path, cache) == KEYS
    assert slabs_unpacked(lambda: np.testing.assert_array_equal(keys_of(path, cache), KEYS)) == 0
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with h5py.File(path, "r+") as file:
            file["images"][3] = PIXELS[4]
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert keys_of(path, cache) == [*KEYS[:3], KEYS[4], *KEYS[4:]]


def test_keys_of_a_file_just_written_are_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "SECONDS_TO_SETTLE", 3600)
    path = written(tmp_path / "g.h5")
    assert [slabs_unpacked(lambda: keys_of(path, tmp_path / "cache")) for _ in range(2)] == [5, 5]


def test_a_file_whose_images_lie_in_another_does_not_vouch_for_them(tmp_path, settled):
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["images"] = h5py.ExternalLink(str(written(tmp_path / "g.h5")), "images")
    assert open_source(tmp_path / "g.h5").cutouts[0].container.settled_state() is not None
    assert open_source(tmp_path / "link.h5").cutouts[0].container.settled_state() is None


def test_a_damaged_chunk_fails_its_own_rows_only(tmp_path):
    path = written(tmp_path / "g.h5", chunks=(20, 8, 8, 3), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["images"].id.write_direct_chunk((20, 0, 0, 0), b"not gzip")
    assert keys_of(path, None) == [*KEYS[:20], *[""] * 20, *KEYS[40:]]


def test_the_whole_job_on_a_compressed_file_serves_the_plain_one_from_its_cache(backbone, tmp_path):
    file, photometry = simulate_hdf5(tmp_path / "g.h5", 60, size=64, compression="gzip", chunks=(25, 16, 16, 1))
    done = fusion.run(file, tmp_path / "run", photometry=photometry, backbone=backbone)
    assert (done.audit["verdict"], done.metrics["simulated"], done.metrics["classes"]) == ("clean", True, list(CLASSES))
    assert pd.read_parquet(tmp_path / "run" / "morphometry.parquet")["gini"].notna().sum() > 50
    simulate_hdf5(file, 60, size=64)
    with h5py.File(file) as opened:
        assert (set(opened), opened["images"].compression) == (hdf5.GALAXY10_KEYS, None)
    assert fusion.run(file, tmp_path / "run", photometry=photometry, backbone=backbone).results == {}


def test_columns_as_other_programs_write_them(tmp_path):
    with h5py.File(written(tmp_path / "g.h5"), "a") as file:
        file["ans"] = np.array([-1, *[0, 1] * 34, 1], ">i4")
        file["id"] = np.array([f"é{n}".encode() for n in range(70)])
        file["z"] = np.full(70, 0.25, ">f4")
        file.attrs["class_names"] = np.array([b"disc", b"round"])
    source = open_source(tmp_path / "g.h5", {"redshift": "z"})
    assert (source.classes, source.table.index[1], source.table["redshift"].iloc[0]) == (("disc", "round"), "é1", 0.25)
    assert list(source.table["label"][:3]) == ["", "disc", "round"]
    with h5py.File(tmp_path / "g.h5", "a") as file:
        file.create_group("ra")
    with pytest.raises(fusion.FusionError, match=r"'ra' has shape \(\)"):
        open_source(tmp_path / "g.h5")


def test_a_shuffled_pixel_cache_unpacks_each_slab_once(tmp_path, monkeypatch):
    monkeypatch.setattr("fusion.features.training.pixel_cache.GALAXIES_PER_TASK", 70)
    order = np.random.default_rng(0).permutation(70)
    galaxies = open_source(written(tmp_path / "g.h5", compression="gzip", chunks=(16, 8, 8, 3))).galaxies()
    cache = partial(PixelCache, [galaxies[row] for row in order], tmp_path / "plates", np.array)
    assert slabs_unpacked(cache) == 5
    np.testing.assert_array_equal([cache()[place] for place in range(70)], PIXELS[order])


def test_keys_are_matched_as_column_names_are(tmp_path):
    with h5py.File(written(tmp_path / "g.h5"), "a") as file:
        file.update(label=np.arange(70) % 2, ID=np.arange(70) + 5, RA=np.full(70, 10.0), DEC=np.full(70, -2.0))
        file.update({"Z": np.full(70, 0.1), "meta/scale": np.full(70, 0.5), "notes": np.zeros((3, 3))})
        file.attrs["class_names"] = ["disc", "round"]
    table = open_source(tmp_path / "g.h5", {"redshift": "z", "pxscale": "meta/scale"}).table
    assert table.loc["6"].to_dict() == {"label": "round", "ra": 10, "dec": -2, "redshift": 0.1, "pxscale": 0.5}


def test_ans_comes_before_other_labels(tmp_path):
    with h5py.File(written(tmp_path / "g.h5"), "a") as file:
        file.update({"ans": np.arange(70) % 2, "class": ["GALAXY"] * 70})
    assert open_source(tmp_path / "g.h5").classes == ("0", "1")


def test_photometry_joins_by_the_ids_that_the_file_has(tmp_path):
    with h5py.File(written(tmp_path / "g.h5"), "a") as file:
        file["object_id"] = np.arange(70)[::-1]
    photometry = pd.DataFrame({"object_id": range(70), "g": 17 + np.arange(70) / 100, "r": 17.0})
    found = fusion.add_colours(tmp_path / "g.h5", tmp_path / "run", photometry=photometry).table
    np.testing.assert_allclose(found["g_r"], np.arange(70)[::-1] / 100, atol=1e-6)
    assert open_source(tmp_path / "g.h5", {"id": ""}).table.index[0] == "0"

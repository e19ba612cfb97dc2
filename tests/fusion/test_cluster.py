import os
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest

import fusion
from fusion.data import cluster as sharing
from fusion.data import mapping
from fusion.data.cluster import on_cluster, run_all
from fusion.data.errors import FusionError
from fusion.data.galaxy import Galaxy
from fusion.data.simulate import simulate_hdf5
from fusion.features.store import Features


@pytest.fixture
def nothing_here(monkeypatch):
    """Fail if this process computes a batch itself."""
    monkeypatch.setattr(mapping, "_run_batch", lambda *_: pytest.fail("a batch was computed locally"))


def assert_same_embeddings(folder, other):
    ours, theirs = (Features.read(each / "features.zarr") for each in (folder, other))
    assert list(ours.ids) == list(theirs.ids)
    np.testing.assert_array_equal(ours.embeddings, theirs.embeddings)


def test_both_workers_take_part_and_every_item_comes_back_once(scheduler):
    def where(item):
        time.sleep(0.01)
        return item, os.getpid()

    with on_cluster(scheduler):
        items, processes = zip(*run_all(where, range(80)), strict=True)
    assert sorted(items) == list(range(80))
    assert len(set(processes) - {os.getpid()}) == 2


def test_extraction_and_morphometry_equal_the_local_ones(
    scheduler, finished, survey, backbone, command, tmp_path, nothing_here
):
    assert command("extract-features", survey[0], "--backbone", backbone, "--scheduler", scheduler)[0] == 0
    assert command("morphometry", survey[0], "--scheduler", scheduler)[0] == 0
    assert_same_embeddings(tmp_path / "fusion-run", finished)
    tables = (pd.read_parquet(each / "morphometry.parquet") for each in (tmp_path / "fusion-run", finished))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_prediction_through_a_client_equals_the_local_one(cluster, job, survey, tmp_path, request):
    local = fusion.predict(survey[0], job, photometry=survey[1])
    request.getfixturevalue("nothing_here")
    with fusion.on_cluster(cluster[0]):
        shared = fusion.predict(survey[0], tmp_path / "no-cache", model=job / "model", photometry=survey[1])
    pd.testing.assert_frame_equal(shared, local, check_exact=True)
    assert (cluster[0].status, cluster[0].list_datasets()) == ("running", ())


def test_killing_a_worker_loses_nothing(cluster, finished, survey, backbone, tmp_path, nothing_here):
    client, fill = cluster

    def die_in_the_second_batch():
        from fusion.data import mapping

        run_batch = mapping._run_batch

        def once(*arguments):
            mapping._run_batch = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            return run_batch(*arguments)

        mapping._run_batch = once

    victim, survivor = client.nthreads()
    client.run(die_in_the_second_batch, workers=[victim])
    try:
        with on_cluster(client):
            done = fusion.extract_features(survey[0], tmp_path, backbone=backbone)
        assert list(client.nthreads()) == [survivor]
    finally:
        fill()
    assert (done.computed, done.failures) == (150, {})
    assert_same_embeddings(tmp_path, finished)


def test_adding_100_galaxies_computes_100(scheduler, own_survey, finished, backbone, tmp_path):
    table, counts = own_survey.read_text().splitlines(), []
    for rows in (50, 150, 150):
        own_survey.write_text("\n".join(table[: 1 + rows]))
        with on_cluster(scheduler):
            features = fusion.extract_features(own_survey, tmp_path / "run", backbone=backbone)
            counts.append((features.computed, fusion.measure_morphometry(own_survey, tmp_path / "run").computed))
    assert counts == [(50, 50), (100, 100), (0, 0)]


def test_rows_of_a_compressed_hdf5_file_are_measured_as_here(scheduler, tmp_path):
    file, _ = simulate_hdf5(tmp_path / "g.h5", 12, size=64, compression="gzip", chunks=(5, 16, 16, 1))
    with on_cluster(scheduler):
        shared = fusion.measure_morphometry(file, tmp_path / "shared")
    assert not shared.failures
    pd.testing.assert_frame_equal(shared.table, fusion.measure_morphometry(file, tmp_path / "here", workers=1).table)


def test_a_bad_galaxy_is_listed_but_a_worker_without_the_files_ends_the_run(scheduler, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    galaxies = [Galaxy(name, tmp_path / name) for name in "abc"]
    task = mapping.Task("Reading", "read", lambda galaxy: bytes(1 // (galaxy.path.read_text() == "a")))
    with on_cluster(scheduler):
        mapped = mapping.map_galaxies(galaxies, task, None)
        assert [reason.split(": ")[1] for reason in mapped.failures.values()] == ["ZeroDivisionError", "no such file"]
        # The key is known by now, so to the worker this is a file that only the client can see.
        (tmp_path / "a").unlink()
        with pytest.raises(FusionError, match="Workers must see the images at the same paths"):
            mapping.map_galaxies(galaxies, task, None)


def test_a_worker_with_another_release_is_refused(scheduler, monkeypatch):
    monkeypatch.setattr(sharing, "version", lambda _: "0.0.0")
    with on_cluster(scheduler), pytest.raises(FusionError, match="Install the same on both"):
        list(run_all(abs, [1]))


def test_an_address_where_no_scheduler_listens_is_named(command, survey, monkeypatch):
    monkeypatch.setattr(sharing, "SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        status, _, err = command("morphometry", survey[0], "--scheduler", address)
    assert (status, f"No Dask scheduler answers at {address}" in err) == (1, True)

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
import psutil
import pytest

import fusion
from fusion.data.compute import cluster as sharing
from fusion.data.compute import mapping
from fusion.data.compute.cluster import on_cluster, run_all
from fusion.data.errors import FusionError
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.fields import simulate_field
from fusion.data.sources.simulate import simulate_hdf5
from fusion.features.backbones.backbone import open_backbone
from fusion.features.embedding import Embedder
from fusion.features.store import Features

IMPATIENT = {"distributed.comm.timeouts.connect": "0.2s"}


@pytest.fixture
def doomed(tmp_path):
    """The address of a scheduler that a test may lose, a function that kills it, and one that starts a worker."""
    with ExitStack() as stack:

        def start(*arguments):
            private = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = sys.executable, "-m", "dask", *arguments, *private, "--scheduler-file", "scheduler.json"
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        def kill():
            process.kill()
            wait_until(lambda: sharing._client.get().status != "running")

        process, file = start("scheduler", "--port", "0"), tmp_path / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        worker = "worker", "--nthreads", "1", "--no-nanny", "--local-directory", "."
        yield json.loads(file.read_text())["address"], kill, lambda: start(*worker)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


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


def test_extraction_morphometry_and_the_whole_job_equal_the_local_ones(
    scheduler, finished, survey, backbone, command, tmp_path, on_workers
):
    # Relative paths mean nothing in the workers' folder.
    source, photometry, backbone = map(os.path.relpath, (*survey, backbone))
    for words in (["extract-features", "--backbone", backbone], ["morphometry"], ["run", "--photometry", photometry]):
        with on_workers():
            assert command(*words, source, "--scheduler", scheduler)[0] == 0
    assert_same_embeddings(tmp_path / "fusion-run", finished)
    for name in ("morphometry.parquet", "uncertainty.parquet"):
        tables = (pd.read_parquet(each / name) for each in (tmp_path / "fusion-run", finished))
        pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_votes_for_an_hdf5_file_equal_the_local_ones(scheduler, command, tmp_path, on_workers):
    file, _ = simulate_hdf5(tmp_path / "g.h5", 60, size=64)
    tiny = {"architecture": "test_efficientnet", "image_size": 32, "batch_size": 16, "max_epochs": 1}
    fusion.run_study(file, "study", augmentations=["none"], fractions=[1], **tiny)
    arguments = "predict-votes", "g.h5", "--cell", "study/study/cells/none-100-seed0"
    assert command(*arguments, "-w", "here", "--out", "here.parquet")[0] == 0
    with on_workers():
        assert command(*arguments, "-w", "shared", "--out", "shared.parquet", "--scheduler", scheduler)[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("shared.parquet"), pd.read_parquet("here.parquet"), check_exact=True)


def test_prediction_through_a_client_equals_the_local_one(cluster, job, survey, tmp_path, on_workers):
    local = fusion.predict(survey[0], job, photometry=survey[1])
    with on_workers(), fusion.on_cluster(cluster[0]):
        shared = fusion.predict(survey[0], tmp_path / "no-cache", model=job / "model", photometry=survey[1])
    pd.testing.assert_frame_equal(shared, local, check_exact=True)
    assert (cluster[0].status, cluster[0].list_datasets()) == ("running", ())


def test_killing_a_worker_loses_nothing(cluster, finished, survey, backbone, tmp_path):
    client, fill = cluster

    def die_in_the_second_batch():
        from fusion.data.compute import mapping

        load, loaded = mapping._load, []

        def once(*arguments):
            if loaded:
                os.kill(os.getpid(), signal.SIGKILL)
            loaded.append(True)
            return load(*arguments)

        mapping._load = once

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


def test_galaxies_are_cut_out_of_tiles_as_they_are_here(scheduler, on_workers, tmp_path):
    table = pd.read_csv(simulate_field(tmp_path, 6))
    table.assign(file_g="tile-g.fits", file_r="tile-r.fits").to_csv(file := tmp_path / "c.csv", index=False)
    with on_workers():
        shared = fusion.measure_morphometry(file, tmp_path / "shared", scheduler=scheduler)
    assert not shared.failures
    pd.testing.assert_frame_equal(shared.table, fusion.measure_morphometry(file, tmp_path / "here", workers=1).table)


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
        mapped = map_galaxies(galaxies, task, None)
        assert [reason.split(": ")[1] for reason in mapped.failures.values()] == ["ZeroDivisionError", "no such file"]
        # The key is known by now, so to the worker this is a file that only the client can see.
        (tmp_path / "a").unlink()
        with pytest.raises(FusionError, match="Workers must see the images at the same paths"):
            map_galaxies(galaxies, task, None)


def test_a_worker_with_another_release_is_refused(scheduler, monkeypatch):
    monkeypatch.setattr(sharing, "version", lambda _: "0.0.0")
    with on_cluster(scheduler), pytest.raises(FusionError, match="Install the same on both"):
        list(run_all(abs, [1]))


def test_an_address_where_no_scheduler_listens_is_named(command, survey):
    with socket.socket() as held, dask.config.set(IMPATIENT):
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        status, _, err = command("morphometry", survey[0], "--scheduler", address)
    assert (status, f"No Dask scheduler answers at {address}" in err) == (1, True)


def test_a_scheduler_lost_in_mid_run_is_one_message_and_the_run_resumes(doomed, scheduler, tmp_path, caplog, request):
    address, kill, start_worker = doomed
    start_worker()
    galaxies, kept = [Galaxy(str(number), tmp_path / str(number)) for number in range(100)], []
    for galaxy in galaxies:
        galaxy.path.write_text(galaxy.id)
    task = mapping.Task("Reading", "read", lambda galaxy: galaxy.path.read_bytes(), batch_size=1)
    log = logging.getLogger("distributed.client")
    log.addHandler(caplog.handler)
    request.addfinalizer(lambda: log.removeHandler(caplog.handler))

    def keep_and_kill(result):
        kept.append(result)
        kill()

    with pytest.raises(FusionError, match="The cluster was lost"), on_cluster(address):
        map_galaxies(galaxies, replace(task, keep=keep_and_kill), tmp_path / "cache")
    assert not [record for record in caplog.records if record.name == log.name and record.exc_info]
    with on_cluster(scheduler):
        resumed = map_galaxies(galaxies, task, tmp_path / "cache")
    assert 0 < len(kept) == 100 - resumed.computed
    assert resumed.results == {galaxy.id: galaxy.id.encode() for galaxy in galaxies}


def test_a_scheduler_lost_between_steps_is_named_by_the_next(doomed):
    address, kill, _ = doomed
    with on_cluster(address):
        # A client first tries to reconnect, and then closes.
        for lose in (kill, sharing._client.get().close):
            lose()
            for step in (sharing.slots, lambda: list(run_all(abs, [1]))):
                with pytest.raises(FusionError, match="The cluster was lost"):
                    step()


def test_a_scheduler_that_forgot_the_work_counts_as_lost(cluster):
    def forget_it_first():
        cluster[0].unpublish_dataset(*cluster[0].list_datasets())
        yield 1

    with on_cluster(cluster[0]), pytest.raises(FusionError, match="The cluster was lost"):
        list(run_all(abs, forget_it_first()))


def test_ctrl_c_takes_the_waiting_tasks_off_the_cluster(cluster, tmp_path):
    client, _ = cluster

    def all_but_the_first_wait(_):
        with suppress(FileExistsError):
            return (tmp_path / "first").mkdir()
        while not (tmp_path / "go").exists():
            time.sleep(0.02)

    try:
        with on_cluster(client):
            results = run_all(all_but_the_first_wait, range(100))
            next(results)
            with pytest.raises(KeyboardInterrupt):
                results.throw(KeyboardInterrupt)
        assert client.list_datasets() == ()
        wait_until(lambda: not any(client.processing().values()))
    finally:
        (tmp_path / "go").touch()


def test_ctrl_c_does_not_wait_for_a_frozen_scheduler(doomed, at_each_note):
    with on_cluster(doomed[0]):
        process = sharing._client.get().run_on_scheduler(os.getpid)
        thaw = threading.Timer(60, os.kill, (process, signal.SIGCONT))

        def freeze_and_interrupt(_):
            os.kill(process, signal.SIGSTOP)
            thaw.start()
            raise KeyboardInterrupt

        at_each_note(freeze_and_interrupt)
        with dask.config.set(IMPATIENT), pytest.raises(KeyboardInterrupt):
            list(run_all(abs, [1]))
    frozen = psutil.Process(process).status() == psutil.STATUS_STOPPED
    thaw.cancel()
    assert frozen


def test_a_task_that_kills_its_workers_ends_the_run(doomed):
    address, _, start_worker = doomed
    start_worker()
    with on_cluster(address):
        # One death, in place of four.
        sharing._client.get().run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
        with pytest.raises(FusionError, match="workers died on one task"):
            list(run_all(os._exit, [1]))


def test_a_run_that_loses_its_last_worker_says_so_and_goes_on_with_the_next(doomed, tmp_path, at_each_note):
    address, _, start_worker = doomed
    start_worker()
    notes = []

    def die_once(item):
        with suppress(FileExistsError):
            (tmp_path / "died").mkdir()
            os._exit(1)
        return item

    def answer(message):
        notes.append(message)
        start_worker()

    at_each_note(answer)
    with on_cluster(address):
        sharing._client.get().wait_for_workers(1, timeout=120)
        # Without the note no worker would come, so this ends the wait.
        limit = threading.Timer(120, start_worker)
        limit.start()
        try:
            assert list(run_all(die_once, [7])) == [7]
        finally:
            limit.cancel()
    assert notes == ["The cluster has no workers. Waiting for some."]


def test_workers_that_lack_a_precision_use_one_that_agrees_with_fp32(scheduler, on_workers, survey, backbone):
    opened, galaxies = open_backbone(backbone), fusion.open_source(survey[0]).galaxies()[:3]
    exact = Embedder(opened, opened.settings, "fp32", 1, False, None)(galaxies, "here").embeddings
    with fusion.on_cluster(scheduler), on_workers():
        found = Embedder(opened, opened.settings, "fp16", 1, False, None)(galaxies, "there").embeddings
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)

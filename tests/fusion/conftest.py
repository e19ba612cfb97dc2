import logging
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest


@contextmanager
def dask(folder, *arguments):
    with (folder / "log.txt").open("a") as log:
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        process = subprocess.Popen([*command, "--scheduler-file", "scheduler.json"], cwd=folder, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A client of a Dask scheduler on loopback, and a function that brings its worker processes up to two."""
    from distributed import Client

    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        stack.enter_context(dask(folder, "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"))
        deadline = time.monotonic() + 120
        while not (folder / "scheduler.json").exists():
            assert time.monotonic() < deadline, (folder / "log.txt").read_text()
            time.sleep(0.1)
        client = stack.enter_context(Client(scheduler_file=folder / "scheduler.json", set_as_default=False))

        def fill():
            options = "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0", "--local-directory", "."
            for _ in range(2 - len(client.nthreads())):
                stack.enter_context(dask(folder, "worker", *options))
            client.wait_for_workers(2, timeout=120)

        fill()
        yield client, fill


@pytest.fixture(scope="session")
def scheduler(cluster):
    """The address of a scheduler with two worker processes, whose working directory is not the test's."""
    return cluster[0].scheduler.address


@pytest.fixture
def on_workers(cluster):
    """A block that fails unless the cluster's workers run tasks during it."""

    def executed():
        return sum(cluster[0].run(lambda dask_worker: dask_worker.state.executed_count).values())

    @contextmanager
    def block():
        before = executed()
        yield
        assert executed() > before

    return block


@pytest.fixture
def at_each_note(caplog):
    """Call a function with each note that the package makes."""
    handler, log = logging.Handler(), logging.getLogger("fusion")
    caplog.set_level(logging.INFO, log.name)

    def listen(function):
        handler.emit = lambda record: function(record.getMessage())
        log.addHandler(handler)

    yield listen
    log.removeHandler(handler)

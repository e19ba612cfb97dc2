"""Run a function over many items, on this machine's cores or on a Dask cluster. A local run imports no Dask."""

import logging
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib.metadata import version
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from joblib import Parallel, cpu_count, delayed

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError

if TYPE_CHECKING:
    from distributed import Client

type Scheduler = str | Client | None
Preference = Literal["threads", "processes"]

TASKS_PER_THREAD = 4
# Enough for a cluster that grows with demand to see some.
FEWEST_IN_FLIGHT = 32
_SECONDS_BETWEEN_COUNTS = 1.0
_SECONDS_BETWEEN_LOOKS = 0.01
_LOST = "The cluster was lost. Run this again to resume."

_client: ContextVar[Client | None] = ContextVar("client", default=None)
_on_worker = ContextVar("on_worker", default=False)
_fetching = threading.Lock()
_whole_process = threading.Lock()


@contextmanager
def on_cluster(scheduler: Scheduler) -> Iterator[None]:
    """Within a ``with`` block, send the work that can be shared to a Dask cluster.

    The workers need this release of galaxy-fusion, and must see the images and the work folder at the same absolute
    paths.

    Parameters
    ----------
    scheduler
        The cluster's address, or a ``distributed.Client``, which is left open. None changes nothing.
    """
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
            if not hasattr(client, "nthreads"):
                raise FusionError(f"scheduler must be an address or a distributed.Client; got {scheduler!r}.")
            stack.callback(_client.reset, _client.set(client))
        yield


def clustered() -> bool:
    """Say whether `run_all` would use a cluster."""
    return _client.get() is not None and not _on_worker.get()


def on_worker() -> bool:
    """Say whether this is a call that `run_all` sent to a cluster."""
    return _on_worker.get()


def slots(workers: int | None = None) -> int:
    """Return how many calls `run_all` should be ready to run at once. A cluster may yet grow."""
    return max(_count_threads(_client.get()), FEWEST_IN_FLIGHT) if clustered() else workers or cpu_count()


def run_all[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    prefer: Preference = "threads",
) -> Generator[Result]:
    """Yield the function's result for each item, as each is finished. Its first error ends the run.

    Locally it runs on ``workers`` threads or processes, by default one a core; one worker is the calling thread.
    Within `on_cluster` it runs on every worker of the cluster, each of which unpickles the function once. Paths must
    then be absolute, and a call may be repeated if its worker dies. With ``prefer="processes"`` no two calls run in
    one process at once.
    """
    if not clustered():
        yield from run_here(function, items, workers=workers, prefer=prefer)
    elif not isinstance(items, Sized) or len(items):
        yield from _run_remotely(_client.get(), function, iter(items), alone=prefer == "processes")


def run_here[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    prefer: Preference = "threads",
    ordered: bool = False,
) -> Generator[Result]:
    """Do as `run_all` does, but never on a cluster, and if ``ordered`` in the order of the items."""
    # A cluster's worker was given one core for each task, however many its machine has.
    jobs = 1 if _on_worker.get() else min(workers or cpu_count(), len(items) if isinstance(items, Sized) else 2**31)
    if jobs <= 1:
        yield from map(function, items)
        return
    # joblib replaces a process that has grown, as one does by importing torch. Nothing is lost, but it warns.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    order = "generator" if ordered else "generator_unordered"
    run = Parallel(jobs, prefer=prefer, return_as=order, batch_size=1, max_nbytes=None)
    results = run(delayed(function)(item) for item in items)
    try:
        # Not `yield from`, which would close the generator before the warning below is silenced.
        for result in results:  # noqa: UP028
            yield result
    finally:
        # joblib warns of the tasks that it cancels when the caller stops early.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()


@contextmanager
def _connect(address: str) -> Iterator[Client]:
    try:
        from distributed import Client
    except ImportError as error:
        raise FusionError('A cluster needs Dask. Install it with: pip install "galaxy-fusion[cluster]"') from error
    advice = "Give the address that the scheduler printed when it started, such as tcp://HOST:8786."
    if not address.strip():
        raise FusionError(f"The scheduler's address is empty. {advice}")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise FusionError(f"No Dask scheduler answers at {address} ({error}). {advice}") from error
    try:
        yield client
    finally:
        # Closed while it tries to reconnect, a client logs tracebacks that would bury the message.
        log = logging.getLogger("distributed.client")
        disabled, log.disabled = log.disabled, True
        try:
            client.close()
        finally:
            log.disabled = disabled


@contextmanager
def _explaining(client: Any) -> Iterator[None]:
    """Turn the cluster's own failures into messages, and let a task's errors pass."""
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        raise FusionError(
            "Several workers died on one task, most likely for want of memory. Give each more, and run this again."
        ) from error
    except Exception as error:
        # Without its scheduler a client fails in many ways, AttributeError among them.
        if client.status != "running" or isinstance(error, FutureCancelledError | CommClosedError):
            raise FusionError(_LOST) from error
        raise


def _count_threads(client: Any) -> int:
    if client.status != "running":
        raise FusionError(_LOST)
    with _explaining(client):
        return sum(client.nthreads().values())


def _run_remotely[Item, Result](
    client: Any, function: Callable[[Item], Result], items: Iterator[Item], alone: bool
) -> Iterator[Any]:
    import cloudpickle
    import dask
    from distributed import as_completed

    name = f"fusion-{uuid.uuid4().hex}"
    patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    release = version("galaxy-fusion")
    flying: set[Any] = set()
    numbered = enumerate(items)
    before, threads, counted_at = 1, _count_threads(client), time.monotonic()
    try:
        with _explaining(client):
            finished = as_completed(loop=client.loop)
            # Kept by the scheduler. Held by a worker, it could die with it, and would draw every task to that worker.
            client.publish_dataset(cloudpickle.dumps(function), name=name)
            while True:
                if time.monotonic() - counted_at > _SECONDS_BETWEEN_COUNTS:
                    threads, counted_at = _count_threads(client), time.monotonic()
                if before and not threads:
                    note("The cluster has no workers. Waiting for some.")
                before = threads
                room = max(FEWEST_IN_FLIGHT, TASKS_PER_THREAD * threads) - len(flying)
                for number, item in islice(numbered, max(room, 0)):
                    # Pickled here, because Dask would look inside lists and tuples for tasks of its own.
                    future = client.submit(_call, name, cloudpickle.dumps(item), release, alone, key=(name, number))
                    flying.add(future)
                    finished.add(future)
                if not flying:
                    return
                # Blocking here would not notice that the last worker has gone.
                if not (done := finished.next_batch(block=False)):
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
                    continue
                # Results that arrived beside an error are handed over first, so that the caller can keep them.
                yield from client.gather([future for future in done if future.status != "error"])
                for future in done:
                    if future.status == "error":
                        future.result()
                flying.difference_update(done)
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.cancel(list(flying))
                # A frozen scheduler must not hold up Ctrl-C.
                client.unpublish_dataset(name, callback_timeout=patience)


def _call(name: str, item: bytes, release: str, alone: bool) -> Any:
    with _fetching:
        function = _fetch(name, release)
    token = _on_worker.set(True)
    try:
        with _whole_process if alone else nullcontext():
            return function(pickle.loads(item))
    finally:
        _on_worker.reset(token)


# Two, so that two commands sharing a cluster do not take turns at loading their models.
@lru_cache(maxsize=2)
def _fetch(name: str, release: str) -> Callable[[Any], Any]:
    from distributed import get_client

    if (here := version("galaxy-fusion")) != release:
        raise FusionError(f"A worker has galaxy-fusion {here}, and this machine {release}. Install the same on both.")
    # A scheduler that was started again at the same address has forgotten it.
    if (pickled := get_client().get_dataset(name, default=None)) is None:
        raise FusionError(_LOST)
    return pickle.loads(pickled)

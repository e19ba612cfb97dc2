"""The one way to ask a web service: at its pace, and with patience when it is busy."""

import os
import time
from collections import deque
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry

from fusion.data.compute.progress import note
from fusion.data.errors import FusionError

TIMEOUT_SECONDS = 60
RETRIES = 6
BUSY = frozenset({429, *range(500, 600)})
SKYSERVER_REQUESTS_A_MINUTE = 60


def address(service: str, default: str) -> str:
    """Return a service's address, which the environment variable ``FUSION_<SERVICE>_URL`` may turn to a mirror."""
    return (os.environ.get(f"FUSION_{service}_URL") or default).rstrip("/")


class _Retry(Retry):
    RETRY_AFTER_STATUS_CODES = BUSY

    def get_backoff_time(self) -> float:
        # Left to itself, urllib3 makes the first retry at once.
        return max(1.0, super().get_backoff_time())

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        if response is not None:
            seconds = self.get_retry_after(response) or self.get_backoff_time()
            note(f"The service answered {response.status}. Asking again in {seconds:,.0f} s.")
        super().sleep(response)


class _Paced(HTTPAdapter):
    """Sends at most a number of ``requests`` in any span of ``seconds``."""

    def __init__(self, retry: Retry, requests: int, seconds: float) -> None:
        super().__init__(max_retries=retry)
        self._ended: deque[float] = deque(maxlen=requests)
        self._seconds = seconds

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        if len(self._ended) == self._ended.maxlen:
            time.sleep(max(0, self._ended[0] + self._seconds - time.monotonic()))
        try:
            return super().send(request, *args, **options)
        finally:
            self._ended.append(time.monotonic())


def open_session(most: int = 120, seconds: float = 60, busy: Collection[int] = BUSY) -> requests.Session:
    """Return a session that sends at ``most`` so many requests in any span of ``seconds``.

    After a status in ``busy`` it waits as long as Retry-After says, or else 1, 2, 4… seconds, and asks again, up to
    ``FUSION_RETRIES`` times. The last answer is returned as it is.
    """
    given = os.environ.get("FUSION_RETRIES") or str(RETRIES)
    if not given.isdecimal():
        raise FusionError(f"the environment variable FUSION_RETRIES must be a whole number; got {given!r}.")
    # One more try at connecting is enough to tell that there is no network. Every query here is safe to repeat.
    retry = _Retry(
        int(given),
        connect=1,
        other=0,
        allowed_methods=None,
        status_forcelist=busy,
        backoff_factor=1,
        raise_on_status=False,
    )
    session, adapter = requests.Session(), _Paced(retry, most, seconds)
    session.mount("https://", adapter)
    session.mount("http://", adapter)
    # Zenodo asks programs to name themselves, and has throttled those that do not.
    session.headers["User-Agent"] = f"galaxy-fusion/{version('galaxy-fusion')}"
    return session

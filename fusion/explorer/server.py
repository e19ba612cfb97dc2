"""Serve a work folder's page on loopback."""

import html
import logging
import os
import secrets
import socket
import sys
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from waitress import create_server, wasyncore

from fusion.data.errors import FusionError, require_range
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.explorer.app import create_app
from fusion.explorer.session import Session
from fusion.steps.searching import Search

LOOPBACK = "127.0.0.1"
# A browser keeps six connections, and cutouts must not hold up a label.
THREADS = 8
LARGEST_REQUEST_BYTES = 2**22


class Explorer:
    """A running page, as `explore` returns it. It stops at `close`, or at the end of a ``with`` block.

    Attributes
    ----------
    url
        The page's address. Its token lets anyone on this machine see the galaxies and label them.
    port
        The port that it is served on.
    """

    def __init__(self, session: Session, port: int) -> None:
        try:
            listener = socket.create_server((LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise FusionError(f"cannot serve on port {port} ({cause}). Choose another, or leave out --port.") from error
        token, self.port = secrets.token_hex(24), int(listener.getsockname()[1])
        self.url = f"http://{LOOPBACK}:{self.port}/?token={token}"
        # A screenful of cutouts is always a queue.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._folder, self._cleanup = session.folder, ExitStack()
        self._sockets: dict[int, Any] = {}
        self._server = create_server(
            create_app(session, token),
            self._sockets,
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=LARGEST_REQUEST_BYTES,
            asyncore_use_poll=True,
        )
        self._stopped = threading.Event()
        for work in (self._serve, session.draw_map):
            threading.Thread(target=work, daemon=True).start()

    def _serve(self) -> None:
        try:
            self._server.run()
        finally:
            self._stopped.set()

    def __repr__(self) -> str:
        return f"Explorer({self.url})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open_browser(self) -> None:
        """Open the page in this machine's browser, if it has a screen."""
        # Without one, a text browser would take over the terminal.
        if sys.platform == "linux" and not any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
            return
        # Other users can read a browser's command line, so it gets a private file that leads on to the page.
        # The file is in the work folder, as browsers installed as snaps cannot see /tmp.
        handle, name = tempfile.mkstemp(".html", ".explore-", self._folder)
        self._cleanup.callback(Path(name).unlink, missing_ok=True)
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(f'<!DOCTYPE html><meta http-equiv="refresh" content="0; url={html.escape(self.url)}">')
        threading.Thread(target=webbrowser.open, args=[Path(name).as_uri()], daemon=True).start()

    def wait(self) -> None:
        """Serve until Ctrl-C or `close`."""
        with self, suppress(KeyboardInterrupt):
            # On Windows, Ctrl-C cannot end a wait that has no limit.
            while not self._stopped.wait(1):
                pass

    def close(self) -> None:
        """Stop serving. Every label that the page has confirmed is already on the disk."""
        self._cleanup.close()
        if not self._stopped.is_set():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._sockets))
            self._stopped.wait()


def explore(
    workdir: str | Path = DEFAULT_WORKDIR, *, port: int = 0, browser: bool = True, wait: bool = True
) -> Explorer:
    """Serve a page on which to browse a work folder's galaxies and label them.

    It needs the folder's embeddings. Labels go to ``labels.sqlite`` there, which `train` and `run` read.

    Parameters
    ----------
    workdir
        The work folder.
    port
        The port to serve on, at 127.0.0.1 only. 0 takes any that is free.
    browser
        Open the page in this machine's browser.
    wait
        Print the address, and return only after Ctrl-C. If False, the page is served in the background, as suits a
        notebook.

    Returns
    -------
    The server, with the page's ``url``.
    """
    require_range("port", port, 0, 65535)
    session = Session(Search(Path(workdir).absolute()))
    # A damaged store is refused here, and not on the page.
    session.labels()
    explorer = Explorer(session, port)
    if browser:
        explorer.open_browser()
    if wait:
        print(explorer.url, flush=True)
        explorer.wait()
    return explorer

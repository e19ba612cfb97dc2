import socket
import stat
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import fusion

LABEL = {"label": "ring", "galaxies": [{"row": 0, "chosen": "hand"}]}
PRIVATE = {
    **dict.fromkeys(["/cutouts/0.jpg", "/api/map", "/api/colours", "/api/galaxies/0", "/api/labels.csv"]),
    "/api/state": {},
    "/api/galaxies": {"view": "next"},
    "/api/labels": LABEL,
    "/api/undo": {"action": 1},
    "/api/classes": {"name": "lens"},
    "/api/classes/remove": {"name": "lens"},
}
STRANGERS = [
    {"Authorization": None},
    {"Authorization": "Bearer "},
    {"Authorization": "Bearer é"},
    {"Authorization": "Bearer " + "0" * 48},
    {"Host": "example.org"},
    {"Host": "localhost.example.org:8000"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec_Fetch_Site": "same-site"},
    {"Sec_Fetch_Site": "cross-site"},
]


def test_a_stranger_can_neither_read_nor_label(client, workdir):
    for path, body in PRIVATE.items():
        assert [client.send(path, body, **headers).status_code for headers in STRANGERS] == [403] * len(STRANGERS), path
    assert not (workdir / "labels.sqlite").exists()
    assert all(client.send(path, body).ok for path, body in PRIVATE.items())


def test_the_token_in_an_address_opens_the_page_but_changes_nothing_and_is_in_no_cookie(client):
    assert client.send("/", Authorization=None).status_code == 403
    page = client.send(f"/?token={client.token}", Authorization=None, Sec_Fetch_Site="cross-site")
    assert page.ok
    assert "Set-Cookie" not in page.headers
    assert page.headers["Referrer-Policy"] == "no-referrer"
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert client.send(f"/api/labels?token={client.token}", LABEL, Authorization=None).status_code == 403


@pytest.mark.parametrize("host", ["localhost:9999", "127.0.0.1:80", "[::1]:9999"])
def test_a_tunnel_may_have_another_name_and_port(client, host):
    assert client.send("/api/labels", LABEL, Host=host, Origin=f"http://{host}", Sec_Fetch_Site="same-origin").ok


def test_only_the_sources_images_are_served(client):
    assert client.send("/cutouts/2.jpg").content.startswith(b"\xff\xd8")
    for path in ("/cutouts/60.jpg", "/cutouts/-1.jpg", "/cutouts/..%2fcatalogue.csv", "/static/..%2fapp.py"):
        assert client.send(path).status_code in (404, 409), path


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("labels", {"label": "ring", "galaxies": [{"row": -1, "chosen": "hand"}]}),
        ("labels", {"label": "ring", "galaxies": [{"row": 10**30, "chosen": "hand"}]}),
        ("labels", {"label": ["ring"]}),
        ("galaxies", {"view": "next", "count": 10**6}),
        ("galaxies", {"view": "like", "like": [60]}),
        ("classes", {"name": "n/a"}),
        ("state", []),
    ],
)
def test_a_bad_request_is_refused_in_plain_text(client, path, body):
    response = client.send(f"/api/{path}", body)
    assert (response.status_code in (400, 409), response.headers["Content-Type"][:10]) == (True, "text/plain")


@pytest.mark.skipif(sys.platform != "linux", reason="all of 127.0.0.0/8 is this machine on Linux only")
def test_only_the_loopback_address_is_bound(client):
    # A server on every address would hold this one's port too.
    socket.create_server(("127.0.0.2", urlsplit(client.url).port)).close()


def test_a_port_in_use_is_refused_by_number(client, workdir):
    with pytest.raises(fusion.FusionError, match=f"port {(port := urlsplit(client.url).port)}"):
        fusion.explore(workdir, port=port, browser=False, wait=False)


def test_the_browser_is_started_without_the_token_on_its_command_line(workdir, tmp_path, monkeypatch):
    (program := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/args'
    )
    program.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(program))
    with fusion.explore(workdir, wait=False) as explorer:
        deadline = time.monotonic() + 60
        while not (tmp_path / "args").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        arguments = (tmp_path / "args").read_text()
        assert explorer.url.partition("token=")[2] not in arguments
        file = Path.from_uri(arguments.strip())
        assert (explorer.url in file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)
    assert not file.exists()

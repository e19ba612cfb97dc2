import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def serve(monkeypatch):
    """Start a server on loopback that hands each request to a function, and return its address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FUSION_RETRIES", "0")
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer(self)

            def do_POST(self):
                answer(self)

            def log_message(self, *_):
                pass

            def reply(self, status, body=b"", headers=(), cut_at=None, reason=None):
                self.send_response(status, reason)
                for header in [("Content-Length", len(body)), *headers]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body[:cut_at])

        servers.append(server := HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

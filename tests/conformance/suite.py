"""Runs scenarios of the official MCP conformance suite against Skillward."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

COMMAND = os.environ.get("MCP_CONFORMANCE")
# A module of scenarios takes this as its `pytestmark`.
MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not COMMAND, reason="`make conformance` installs the suite, and runs these."),
]
HANDSHAKE = "2025-11-25"


@contextlib.contextmanager
def signed_in_url(agent):
    """Yields the URL of a proxy that adds the agent's key, which the suite cannot send."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(HTTPConnection(urlsplit(agent.url).netloc, timeout=60)) as connection:
                connection.request(self.command, "/mcp", body, {**self.headers, "Authorization": f"Bearer {agent.key}"})
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    while chunk := reply.read1():
                        self.wfile.write(chunk)

        do_GET = do_POST = do_DELETE = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}/mcp"
        proxy.shutdown()


def failed_checks(url, revision, scenario):
    """Returns the checks that failed. An extension's scenario takes None as its revision."""
    with tempfile.TemporaryDirectory() as folder:
        command = [COMMAND, "server", "--url", url, "--scenario", scenario, "-o", folder]
        command += ["--spec-version", revision] if revision else []
        ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
        checks = [check for file in Path(folder).rglob("checks.json") for check in json.loads(file.read_text())]
    assert checks, ran.stdout + ran.stderr
    return [each for each in checks if each["status"] == "FAILURE"]

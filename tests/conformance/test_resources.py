"""The conformance scenarios for resources and prompts."""

import sys
from pathlib import Path

import pytest

from tests.conformance.suite import HANDSHAKE, MARKS, failed_checks, signed_in_url
from tests.harness.tooling import STATELESS, import_tools, sdk_server

pytestmark = MARKS

_LIBRARY = [sys.executable, str(Path(__file__).parents[1] / "harness/mcp_servers/library_server.py")]
_IN_BOTH = [
    *(f"resources-{name}" for name in ("list", "read-text", "read-binary", "templates-read")),
    *(f"prompts-{name}" for name in ("list", "get-simple", "get-with-args", "get-embedded-resource", "get-with-image")),
]
SCENARIOS = [
    *((HANDSHAKE, name) for name in (*_IN_BOTH, "resources-subscribe", "resources-unsubscribe")),
    *((STATELESS, name) for name in (*_IN_BOTH, "sep-2164-resource-not-found", "caching")),
]


@pytest.fixture(scope="module")
def url(shared_server):
    agent = shared_server.account("agent")
    with sdk_server(_LIBRARY) as origin, signed_in_url(agent) as proxy:
        shared_server.allow(origin)
        import_tools(shared_server, f"{origin}/mcp", prefix="", agent=agent, kinds=["resource", "prompt"])
        yield proxy


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario(url, revision, scenario):
    assert failed_checks(url, revision, scenario) == []

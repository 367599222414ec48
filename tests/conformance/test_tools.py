"""The conformance scenarios for tools and for the transport."""

import pytest

from tests.conformance.suite import HANDSHAKE, MARKS, failed_checks, signed_in_url
from tests.gateway.stateless_server import StatelessServer, missing, publish
from tests.harness.tooling import STATELESS, import_tools, sdk_server

pytestmark = MARKS

_CALLS = ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
_IN_BOTH = ["tools-list", *(f"tools-call-{kind}" for kind in _CALLS), "json-schema-2020-12"]
_IN_BOTH += ["dns-rebinding-protection", "server-sse-multiple-streams"]
SCENARIOS = [
    *((HANDSHAKE, name) for name in ("server-initialize", "server-session-lifecycle", "ping", *_IN_BOTH)),
    *((STATELESS, name) for name in ("server-stateless", "http-header-validation", *_IN_BOTH)),
]
# It has each keyword that the suite looks for.
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def url(shared_server, upstream):
    server = shared_server
    agent = server.account("agent")

    with sdk_server() as origin:
        server.allow(origin)
        import_tools(server, f"{origin}/mcp", prefix="", agent=agent)
        server.grant(server.publish("json_schema_2020_12_tool", input_schema=SCHEMA), agent)
        route = upstream.route(StatelessServer(sample=lambda _: missing({"sampling": {}})))
        server.grant(publish(server, route, "sample", "test_missing_capability", client_requests=["sampling"]), agent)
        with signed_in_url(agent) as url:
            yield url


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario(url, revision, scenario):
    assert failed_checks(url, revision, scenario) == []

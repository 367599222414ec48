"""The official MCP conformance scenarios that apply to a server with only tools."""

import json
import os
import subprocess

import pytest
import requests

from tests.harness.tooling import STATELESS, import_tools, sdk_server
from tests.harness.upstream import UpstreamReply

COMMAND = os.environ.get("MCP_CONFORMANCE")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not COMMAND, reason="`make conformance` installs the suite, and runs these."),
]

_CALLS = ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
_IN_BOTH = ["tools-list", *(f"tools-call-{kind}" for kind in _CALLS), "json-schema-2020-12"]
_IN_BOTH += ["dns-rebinding-protection", "server-sse-multiple-streams"]
SCENARIOS = [
    *(("2025-11-25", name) for name in ("server-initialize", "server-session-lifecycle", "ping", *_IN_BOTH)),
    *((STATELESS, name) for name in ("server-stateless", "caching", "http-header-validation", *_IN_BOTH)),
]
# Checks inside those scenarios that need prompts, resources, or a tool that asks something of the client.
NOT_APPLICABLE = {
    *(f"sep-2549-{kind}-list-caching-hints" for kind in ("prompts", "resources", "resources-templates")),
    *("sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"),
}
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

    def add_the_key(heard, connection):
        """The suite cannot send one."""
        headers = {**heard.headers, "Authorization": f"Bearer {agent.key}"}
        reply = requests.request(heard.method, f"{server.url}/mcp", data=heard.body, headers=headers, timeout=60)
        return UpstreamReply(reply.content, reply.status_code)

    with sdk_server() as origin:
        server.allow(origin)
        import_tools(server, f"{origin}/mcp", prefix="", agent=agent)
        server.grant(server.publish("json_schema_2020_12_tool", input_schema=SCHEMA), agent)
        yield upstream.route(add_the_key).url


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario(url, revision, scenario, tmp_path):
    command = [COMMAND, "server", "--url", url, "--spec-version", revision, "--scenario", scenario, "-o", tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    checks = [check for file in tmp_path.rglob("checks.json") for check in json.loads(file.read_text())]
    assert checks, ran.stdout + ran.stderr
    assert [each for each in checks if each["status"] == "FAILURE" and each["id"] not in NOT_APPLICABLE] == []

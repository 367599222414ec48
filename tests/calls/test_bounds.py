"""Each stated limit, at it and far past it, on a server whose memory is capped."""

import gzip
import json
import re
import resource
import sys
from pathlib import Path

import pytest

from tests.harness import unique
from tests.harness.clients import manifest, reading
from tests.harness.openapi import document
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It needs prlimit.")]

MIB = 2**20
SPARE_MEMORY, FAR_BYTES = 500 * MIB, 1024 * MIB


@pytest.fixture(scope="module")
def capped(servers, postgres, upstream):
    with servers.serving(postgres) as server:
        server.skill, server.upstream = server.publish(), upstream
        for process in server.deployment.running():
            used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) * 1024
            resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (used + SPARE_MEMORY,) * 2)
        yield server
        assert "Traceback" not in server.deployment.logs()


def input_of(server, size):
    chunks = (b"{}".ljust(MIB) if not sent else b" " * min(MIB, size - sent) for sent in range(0, size, MIB))
    return server.agent.call(server.skill, data=chunks)


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def reply_of(server, size):
    # Compressed, in members that a reader must join, so that a small reply unpacks to all of it.
    body = gzip.compress(b"{}".ljust(MIB + size % MIB)) + gzip.compress(b" " * MIB) * (size // MIB - 1)
    route = server.upstream.route(UpstreamReply(body, headers={"Content-Encoding": "gzip"}))
    return server.agent.call(server.publish(execution=reading(route.url, max_retries=0)))


def manifest_of(server, size):
    text = json.dumps(manifest()).encode().ljust(size)
    return server.author.request("POST", "/api/v1/skills", files={"yaml": ("a.yaml", text)})


def document_of(server, size):
    paths = {"/": {"get": {"responses": {}}}}
    given = {"kind": "openapi", "document": json.dumps(document(paths)).ljust(size), "preview": True}
    return server.author.api("POST", "/imports", given | {"base_url": "https://api.example.com"})


def rules_of(server, size):
    return server.security.request("POST", "/api/v1/policies/load", data=b"rules: []".ljust(size))


def holding(size):
    return {"a": "x" * (size - len('{"a":""}'))}


def rule_with(server, **fields):
    return server.security.api("POST", "/policies", {"name": unique("rule"), "skills": ["none"], **fields})


def batch_of(server, size):
    return server.agent.request("POST", "/mcp", json=[{"jsonrpc": "2.0", "id": 1, "method": "ping"}] * size)


# The limit, a value far past it, and how to try one.
BOUNDS = {
    "input bytes": (MIB, FAR_BYTES, input_of),
    "input nesting": (64, 150_000, lambda s, n: s.agent.call(s.skill, data=nested(n))),
    "reply bytes": (10 * MIB, FAR_BYTES, reply_of),
    "manifest bytes": (MIB, 100 * MIB, manifest_of),
    "document bytes": (20 * MIB, 100 * MIB, document_of),
    "rule file bytes": (MIB, 100 * MIB, rules_of),
    "workflow steps": (
        50,
        20_000,
        lambda s, n: s.author.api("POST", "/skills", manifest(execution=flow(*[step(s.skill)] * n))),
    ),
    "context id": (200, 30_000, lambda s, n: s.agent.call(s.skill, context="x" * n)),
    "user id": (200, 30_000, lambda s, n: s.agent.call(s.skill, user="x" * n)),
    "idempotency key": (255, 30_000, lambda s, n: s.agent.call(s.skill, key="x" * n)),
    "search sentence": (4000, 30_000, lambda s, n: s.agent.request("GET", "/skills", params={"q": "x" * n})),
    "wait": (120, 10**30, lambda s, n: s.agent.request("GET", "/skills", params={"wait": n})),
    "agents' page": (1000, 10**30, lambda s, n: s.agent.request("GET", "/skills", params={"limit": n})),
    "management page": (1000, 10**30, lambda s, n: s.admin.api("GET", "/events", params={"limit": n})),
    "MCP batch": (20, 20_000, batch_of),
    "provided values": (16_384, 2 * MIB, lambda s, n: rule_with(s, effect="provide", values=holding(n))),
    "rate": (
        10**6,
        10**30,
        lambda s, n: rule_with(s, effect="rate_limit", limit={"per": "all", "window": "1m", "max": n}),
    ),
    "constraints": (
        16_384,
        2 * MIB,
        lambda s, n: s.issuer.api(
            "POST", "/consents", {"user": "u", "agent": s.agent.name, "scopes": [], "constraints": holding(n)}
        ),
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_limit_is_reached_and_what_is_past_it_is_refused_with_a_cause(capped, name):
    limit, far, attempt = BOUNDS[name]
    within = attempt(capped, limit)
    assert within.ok, (name, within.text[:500])
    for size in (limit + 1, far):
        refused = attempt(capped, size)
        assert refused.status_code in (400, 413, 502), (name, size, refused.text[:200])
        assert refused.json().get("error_message") or refused.json()["error"]["message"]
    assert capped.agent.call(capped.skill).ok

"""A stateful MCP server has one session for each agent and user, over HTTP and stdio, whichever worker runs a call."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, manifest
from tests.harness.commands import ROOT
from tests.harness.tooling import STATELESS, sdk_server, stdio
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import reader

MCP_SERVERS = ROOT / "tests/harness/mcp_servers"
CART_SERVER = [sys.executable, "-P", str(MCP_SERVERS / "cart_server.py")]
SMALL_CART_SERVER = [sys.executable, "-IS", str(MCP_SERVERS / "small_cart_server.py")]


def adding(endpoint, **execution):
    return {"method": "mcp", "endpoint": endpoint, "tool": "add", "timeout_ms": 60_000, **execution}


def add(agent, name, item, **options):
    return expect(agent.call(name, {"item": item}, **options), 200)["data"]


@pytest.fixture(scope="module")
def origin():
    with sdk_server(CART_SERVER) as started:
        yield started


def over_http(server, origin):
    return server.allow(origin)["origin"] + "/mcp"


def processes_of(command):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (path.read_text().split("\0")[:-1] == command)
    return found


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_each_agent_and_user_has_a_session_and_so_has_each_context_with_no_user(server, origin, transport):
    endpoint = over_http(server, origin) if transport == "http" else stdio(server, SMALL_CART_SERVER)
    name, other_agent = server.publish(execution=adding(endpoint)), server.account("agent")
    server.grant(name, other_agent)
    callers = [(server.agent, "lin"), (server.agent, "ada"), (other_agent, "lin")]
    for number, (agent, user) in enumerate(callers):
        add(agent, name, f"first {number}", user=user, context="one task")
    for number, (agent, user) in enumerate(callers):
        assert add(agent, name, "second", user=user, context="another")["cart"] == [f"first {number}", "second"]
    assert [add(server.agent, name, each, context=each)["cart"] for each in "aba"] == [["a"], ["b"], ["a", "a"]]


def test_a_manifest_may_choose_a_session_for_each_context_or_one_for_all(server, origin):
    endpoint, user = over_http(server, origin), unique("user")
    by_context, shared = (server.publish(execution=adding(endpoint, session=each)) for each in ("context", "shared"))
    callers = [(user, "a"), (user, "b"), ("ada", "a"), (user, "a")]
    for name, sizes in ((by_context, [1, 1, 1, 2]), (shared, [1, 2, 3, 4])):
        assert [len(add(server.agent, name, "x", user=u, context=c)["cart"]) for u, c in callers] == sizes

    server.author.do(
        "POST", "/skills", manifest(by_context, version="1.1.0", execution=adding(endpoint, session="shared"))
    )
    (change,) = server.owner.get(f"/skills/{by_context}/versions/1.1.0/diff", against="1.0.0")["changes"]
    assert (change["path"], change["kind"]) == ("/execution/session", "privilege")


@pytest.mark.parametrize("said", [{"protocolVersion": "2025-06-18"}, {"supportedVersions": [STATELESS]}])
def test_a_stateless_server_is_greeted_once_for_all_users(server, upstream, said):
    def answer(heard, connection):
        result = said | {"content": []}
        return UpstreamReply({"jsonrpc": "2.0", "id": heard.json.get("id"), "result": result})

    name = server.publish(execution=adding((route := upstream.route(answer)).url))
    add(server.agent, name, "x", user="first")
    route.heard.clear()
    for user in "abc":
        add(server.agent, name, "x", user=user)
    assert [heard.json["method"] for heard in route.heard] == ["tools/call"] * 3


@pytest.mark.scaled
@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_a_session_is_the_same_on_two_workers_and_a_lost_workers_is_handed_to_nobody(
    own_server, upstream, origin, transport
):
    server = own_server(WORKER_CONCURRENCY=1, LEASE_SECONDS=2)
    server.deployment.launch("worker").until_ready()
    endpoint = over_http(server, origin) if transport == "http" else stdio(server, CART_SERVER)
    name, users = server.publish(execution=adding(endpoint)), [unique("user") for _ in range(2)]

    def occupy_a_worker():
        """Each has room for one call, so the other runs whatever comes next."""
        part = reader(server, upstream, held := Held(), execution=LONG_TIMEOUT)
        server.agent.call_async(part.name)
        eventually(lambda: part.heard)
        return held

    def carts(item):
        return [add(server.agent, name, f"{item} of {user}", user=user)["cart"] for user in users]

    first = occupy_a_worker()
    carts("one")
    second = occupy_a_worker()
    first.release()
    assert carts("two") == [[f"one of {user}", f"two of {user}"] for user in users]
    second.release()

    server.deployment.kill_and_restart("worker")
    kept = ["one", "two"] if transport == "http" else []
    assert carts("three") == [[f"{item} of {user}" for item in (*kept, "three")] for user in users]
    assert "Traceback" not in server.deployment.logs()


@pytest.mark.scaled
def test_calls_that_overlap_in_one_session_on_two_workers_each_get_their_own_reply(own_server, origin):
    server = own_server(WORKER_CONCURRENCY=4)
    server.deployment.launch("worker").until_ready()
    name = server.publish(execution=adding(over_http(server, origin), tool="echo", session="shared", timeout_ms=20_000))
    call_ids = [server.agent.call_async(name, {"item": user}, user=user) for user in "abcdefghijkl"]
    assert "".join(expect(server.agent.collect(each), 200)["data"]["item"] for each in call_ids) == "abcdefghijkl"


def test_an_erased_user_starts_with_an_empty_session(server, origin):
    name, user = server.publish(execution=adding(over_http(server, origin))), unique("user")
    add(server.agent, name, "before", user=user)
    server.security.do("DELETE", f"/users/{user}")
    assert [add(server.agent, name, "after", user=user)["cart"] for _ in range(2)] == [["after"], ["after"] * 2]


@pytest.mark.slow
@pytest.mark.both_modes
def test_sessions_over_http_are_bounded_in_number_and_idle_time(own_server):
    with sdk_server(CART_SERVER) as origin:
        server = own_server(MCP_SESSIONS=2, MCP_IDLE_SECONDS=3600)
        name = server.publish(execution=adding(over_http(server, origin)))
        carts = [add(server.agent, name, user, user=user) for user in "abacab"]
        assert ["".join(each["cart"]) for each in carts] == ["a", "b", "aa", "c", "aaa", "b"]
        assert carts[-1]["closed"] == 2

        server = own_server(MCP_IDLE_SECONDS=1)
        name, command = (
            server.publish(execution=adding(over_http(server, origin))),
            [*SMALL_CART_SERVER, unique("idle")],
        )
        add(server.agent, name, "first", user="lin")
        # By the time this process has been idle for too long, so has that session.
        add(server.agent, server.publish(execution=adding(stdio(server, command))), "x")
        eventually(lambda: not processes_of(command))
        assert add(server.agent, name, "second", user="lin")["cart"] == ["second"]


@pytest.mark.slow
def test_1000_users_of_a_stdio_server_share_16_processes_and_no_session(server):
    command, counts = [*SMALL_CART_SERVER, unique("many")], []
    name = server.publish(execution=adding(stdio(server, command)))

    def shop(first):
        agent, replies = AccountClient(server.url, server.agent.name, server.agent.key), {}
        for user in map(str, range(first, 1000, 40)):
            replies[user] = [add(agent, name, user, user=user) for _ in range(2)]
            counts.append(len(processes_of(command)))
        return replies

    with ThreadPoolExecutor(40) as pool:
        replies = {user: each for some in pool.map(shop, range(40)) for user, each in some.items()}
    assert {user: {item for reply in each for item in reply["cart"]} for user, each in replies.items()} == {
        user: {user} for user in map(str, range(1000))
    }
    assert 1 < max(counts) <= 16

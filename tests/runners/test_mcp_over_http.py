"""What scripted MCP servers do over HTTP: cookies, streams, redirects, errors, tokens and revisions."""

import itertools
import json
import queue

import pytest

from skills_app.infra.outbound import ReplyTooLargeError
from skills_app.runners.mcp.events import EventParser
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect
from tests.harness.tooling import STATELESS, Scripted, import_tools, text, tool
from tests.harness.upstream import Upstream, UpstreamReply, hang_up
from tests.runners.two_workers import TwoWorkers

READS = {"side_effects": ["reads_external_api"]}
DONE = {"content": [text("done")]}


def skill_at(server, url, output_schema=None, **execution):
    run = {"method": "mcp", "endpoint": url, "tool": "do", "side_effects": ["sends_email"], **execution}
    return server.publish(execution=run, output_schema=output_schema)


def response_to(heard, **fields):
    return {"jsonrpc": "2.0", "id": heard.json.get("id"), **fields}


def stream(events, **headers):
    return UpstreamReply(events.encode(), 200, headers, "text/event-stream")


def methods_heard(route):
    return [heard.json.get("method") for heard in route.heard if heard.method == "POST"]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("size", [1, 2, 1000])
def test_events_are_parsed_alike_whatever_their_line_ends_and_chunks(end, size):
    lines = [
        "\ufeffdata:a",
        ": note",
        "data",
        "data:  b\u2028",
        "",
        "event: ping",
        "id: 7",
        "retry: 250",
        "data: c",
        "",
    ]
    lines += ["retry: soon", "event: lost", "", "id: 8\0", "data: d", "", "id: 9", "data: unfinished", ""]
    whole, parser = end.join(lines).encode(), EventParser(100)
    events = [event for at in range(0, len(whole), size) for event in parser.feed(whole[at : at + size])]
    assert events == [("message", "a\n\n b\u2028".encode()), ("ping", b"c"), ("message", b"d")]
    assert (parser.last_id, parser.retry_seconds) == ("7", 0.25)
    with pytest.raises(ReplyTooLargeError):
        parser.feed(b"x" * 100)


class Balancer:
    """Two servers behind a load balancer, which pins a client by one cookie and renews another with each reply."""

    def __init__(self):
        self._servers = [Scripted(tool("do", annotations={"readOnlyHint": True})) for _ in range(2)]
        self._clients = itertools.count()

    def __call__(self, heard, connection):
        cookies = dict(pair.split("=") for pair in heard.headers.get("Cookie", "").split("; ") if pair)
        client = int(cookies["client"]) if "client" in cookies else next(self._clients)
        reply = self._servers[client % 2](heard, connection)
        if "client" not in cookies:
            reply.headers |= {"Set-Cookie": f"client={client}; Path=/; HttpOnly", "set-cookie": "once=1"}
        else:
            turn = f"turn={int(cookies.get('turn', 0)) + 1}"
            reply.headers |= {"Set-Cookie": turn, "set-cookie": "once=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"}
        return reply


def cookies_of_calls(route):
    calls = (heard for heard in route.heard if heard.method == "POST" and heard.json.get("method") == "tools/call")
    return [heard.headers["Cookie"] for heard in calls]


def test_each_session_keeps_its_own_cookies(server, upstream):
    name = import_tools(server, (route := upstream.route(Balancer())).url) + "_do"
    for user in "abab":
        expect(server.agent.call(name, user=user), 200)
    # The import was client 0. Only the first session asks whether the server speaks the stateless revision.
    assert cookies_of_calls(route) == [f"client={each[0]}; turn={each[1]}" for each in ("12", "21", "13", "22")]


@pytest.mark.scaled
def test_cookies_follow_a_session_to_another_worker_and_to_its_end(own_server, upstream):
    server, route = own_server(WORKER_CONCURRENCY=1, LEASE_SECONDS=2, MCP_SESSIONS=1), upstream.route(Balancer())
    server.allow(upstream.origin)
    name, workers = skill_at(server, route.url), TwoWorkers(server, upstream)
    for user in "aaab":
        workers.switch()
        expect(server.agent.call(name, user=user), 200)
    workers.release()
    assert cookies_of_calls(route)[:3] == [f"client=0; turn={turn}" for turn in (2, 3, 4)]
    assert [heard.headers["Cookie"] for heard in route.heard if heard.method == "DELETE"] == ["client=0; turn=5"]


@pytest.mark.parametrize(
    ("resumptions", "status", "last_ids"),
    [
        ([stream("id: 2\ndata:\n\n"), hang_up, UpstreamReply(b"", 503), "the response"], 200, "1222"),
        ([UpstreamReply(b"", 405)], 502, "1"),
        ([UpstreamReply(b"", 404)], 502, "1"),
    ],
)
def test_a_closed_stream_is_resumed_and_the_call_is_sent_once(server, upstream, resumptions, status, last_ids):
    def cut_short(heard, connection):
        connection.close_connection = True
        return stream("id: 1\nretry: 10\ndata:\n\nid: 99\ndata: {", **{"Content-Length": 1000})

    def answer(heard, connection):
        if heard.method == "POST":
            return scripted
        if (reply := next(replies)) != "the response":
            return reply
        return stream(f"data: {json.dumps({'jsonrpc': '2.0', 'id': scripted.asked[-1]['id'], 'result': DONE})}\n\n")

    scripted, replies = Scripted(result=cut_short), iter(resumptions)
    name = skill_at(server, (route := upstream.route(answer)).url, max_retries=2)
    reply = expect(server.agent.call(name), status)
    assert reply["data"] == "done" if status == 200 else reply["error"]["code"] == "OUTCOME_UNKNOWN"
    resumed = [heard.headers for heard in route.heard if heard.method == "GET"]
    assert [(each["Last-Event-ID"], each["Mcp-Session-Id"]) for each in resumed] == [
        (each, scripted.session) for each in last_ids
    ]
    assert scripted.count("tools/call") == 1


@pytest.mark.slow
def test_a_write_whose_server_goes_away_before_it_is_resumed_is_not_sent_again(server):
    def leave(heard, connection):
        leaving.shutdown()
        leaving.socket.close()
        return stream("id: 1\ndata:\n\n", Connection="close")

    server.allow((leaving := Upstream()).origin)
    name = skill_at(server, leaving.route(Scripted(result=leave)).url, max_retries=2, **LONG_TIMEOUT)
    assert expect(server.agent.call(name), 502, "OUTCOME_UNKNOWN")["execution_metadata"]["retry_count"] == 0


def test_a_redirect_within_the_origin_is_followed_and_any_other_is_named(server, upstream):
    def moved(heard, connection):
        return scripted if heard.rest == "/mcp/" else UpstreamReply(b"", 307, {"Location": f"{route.url}/mcp/"})

    scripted, route = Scripted(tool("do")), upstream.route(moved)
    assert expect(server.agent.call(import_tools(server, f"{route.url}/mcp") + "_do"), 200)["data"] == "done"
    assert scripted.count("tools/call") == 1
    with Upstream() as other:
        elsewhere = other.route()
        for status, location in ((307, elsewhere.url), (301, f"{route.url}/mcp/")):
            url = upstream.route(UpstreamReply(b"", status, {"Location": location})).url
            imported = server.admin.api("POST", "/imports", {"kind": "mcp", "url": url})
            for response in (imported, server.agent.call(skill_at(server, url))):
                assert location in expect(response, 502, "UPSTREAM_ERROR")["error_message"]
        assert elsewhere.heard == []


def test_a_tool_that_throws_is_called_once_and_opens_no_breaker_but_an_outage_does(server, upstream):
    def throw(heard, connection):
        given = heard.json["params"]["arguments"]
        error = {"code": given["code"], "message": "No record 7", "data": {"field": "id", "password": "hunter2222"}}
        return UpstreamReply(response_to(heard, error=error), given["status"])

    route = upstream.route(scripted := Scripted(result=throw))
    name = skill_at(server, route.url, max_retries=1, circuit_breaker={"consecutive": 2}, **READS)
    thrown = [(-32603, 200), (-32603, 500), (-32000, 200), (-32600, 400), (-32601, 200), (-32002, 200), (0, 200)]
    for code, status in thrown:
        reply = expect(server.agent.call(name, {"code": code, "status": status}), 422, "UPSTREAM_REJECTED")
        assert reply["error_message"] == 'The tool refused: No record 7 {"field":"id","password":"[REDACTED]"}'
    assert (scripted.count("tools/call"), server.breaker(name)["state"]) == (len(thrown), "closed")

    server.override(name, max_retries=0)
    for _ in range(2):
        expect(server.agent.call(name, {"code": -32603, "status": 503}), 502, "UPSTREAM_ERROR")
    eventually(lambda: server.breaker(name)["state"] == "open")


def test_a_revoked_token_is_renewed_and_only_a_read_is_sent_again(server, upstream):
    def issue(heard, connection):
        valid.append(unique("access"))
        return UpstreamReply({"access_token": valid[-1], "expires_in": 3600})

    def guard(heard, connection):
        return scripted if heard.headers["Authorization"].removeprefix("Bearer ") in valid else UpstreamReply(b"", 401)

    scripted, valid, route = Scripted(), [], upstream.route(guard)
    server.allow(upstream.origin, MCP_CLIENT_ID="client", MCP_CLIENT_SECRET="marker-of-a-secret")
    auth = {"type": "oauth2", "token_url": upstream.route(issue).url}
    auth |= {"client_id_source": "env:MCP_CLIENT_ID", "client_secret_source": "env:MCP_CLIENT_SECRET"}
    read, write = skill_at(server, route.url, auth=auth, **READS), skill_at(server, route.url, auth=auth)
    # A handshake is safe to repeat, so a write with a new session goes on too.
    for name, user, status in ((read, "a", 200), (read, "a", 200), (write, "b", 200), (write, "b", 502)):
        valid.clear()
        expect(server.agent.call(name, user=user), status)
    expect(server.agent.call(write, user="b"), 200)
    assert (scripted.count("tools/call"), scripted.count("initialize")) == (4, 2)


class BothWays(Scripted):
    """A server that also speaks the stateless revision, in which `result` gives the result of every request."""

    def __init__(self, result):
        super().__init__(result={"content": [], "structuredContent": {"result": ["in a session"]}})
        self._result = result

    def __call__(self, heard, connection):
        if heard.headers.get("MCP-Protocol-Version") != STATELESS:
            return super().__call__(heard, connection)
        is_discovery = heard.json["method"] == "server/discover"
        result = {"supportedVersions": [STATELESS]} if is_discovery else self._result(heard.json["params"])
        return UpstreamReply(response_to(heard, **(result if "error" in result else {"result": result})))


def test_a_session_is_used_for_any_result_unless_the_manifest_or_the_server_rules_it_out(server, upstream):
    def data_from(scripted, **execution):
        name = skill_at(server, upstream.route(scripted).url, {"type": "array"}, **execution)
        return (reply := server.agent.call(name).json())["data"] or reply["error_message"]

    both = BothWays(lambda params: {"content": [], "structuredContent": ["stateless"]})
    assert data_from(both) == data_from(both, mcp_revision="2025-06-18") == ["in a session"]
    assert data_from(both, mcp_revision=STATELESS) == ["stateless"]
    assert "does not speak revision 2025-11-25" in data_from(both, mcp_revision="2025-11-25")
    assert f"does not speak revision {STATELESS}" in data_from(Scripted(), mcp_revision=STATELESS)
    # This is how the Python SDK lists a tool whose result is not an object, before the stateless revision.
    both.pages[None] = {"error": {"code": -32603, "message": "Handler returned an invalid result"}}
    assert data_from(both) == ["stateless"]


def test_an_empty_cursor_ends_the_list_only_before_the_stateless_revision(server, upstream):
    def sources(scripted):
        given = {"kind": "mcp", "url": upstream.route(scripted).url, "prefix": unique("tools"), "preview": True}
        return [each["source"] for each in server.admin.do("POST", "/imports", given)["planned"]]

    older = Scripted()
    older.pages = pages = {None: {"tools": [tool("a")], "nextCursor": ""}, "": {"tools": [tool("b")]}}
    newer = BothWays(lambda params: pages[params.get("cursor")])
    assert (sources(older), sources(newer)) == (["a"], ["a", "b"])
    pages[""] = {"error": {"code": -32602, "message": "Invalid cursor"}}
    assert sources(newer) == ["a"]


def test_a_session_that_is_refused_with_the_requests_id_is_renewed(server, upstream):
    def forgetful(heard, connection):
        scripted.result = DONE
        return UpstreamReply(response_to(heard, error={"code": -32001, "message": "Session not found"}), 404)

    name = skill_at(server, upstream.route(scripted := Scripted(result=forgetful)).url)
    assert (expect(server.agent.call(name), 200)["data"], scripted.count("initialize")) == ("done", 2)


class OnlySse:
    """A scripted server that has only HTTP+SSE, for one client at a time."""

    def __init__(self, endpoint):
        self._endpoint, self.events = endpoint, queue.Queue()

    def __call__(self, heard, connection):
        if heard.method == "GET":
            connection.close_connection = True
            connection.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nSet-Cookie: node=2\r\n\r\n")
            event = f"event: endpoint\ndata: {self._endpoint}\n\n"
            while event:
                connection.wfile.write(event.encode())
                event = self.events.get()
            return None
        if not heard.rest.startswith("/messages"):
            return UpstreamReply(b"", 405)
        if heard.json.get("params", {}).get("arguments"):
            self.events.put(None)
        elif "id" in heard.json:
            self.events.put(
                f"data: {json.dumps(response_to(heard, result=DONE | {'protocolVersion': '2024-11-05'}))}\n\n"
            )
        return UpstreamReply(b"Accepted", 202)


def test_sse_posts_go_to_the_named_endpoint_with_the_credential_and_the_cookies(server, upstream):
    route = upstream.route(scripted := OnlySse("messages?session=1"))
    server.allow(upstream.origin, SSE_KEY="marker-of-a-key")
    auth = {"type": "api_key", "query_name": "key", "token_source": "env:SSE_KEY"}
    name = skill_at(server, f"{route.url}/sse", auth=auth, max_retries=2)
    assert expect(server.agent.call(name, user="a"), 200)["data"] == "done"
    last = route.heard[-1]
    assert (last.rest, last.headers["Cookie"]) == ("/messages?session=1&key=marker-of-a-key", "node=2")
    expect(server.agent.call(name, {"end": "the stream"}, user="a"), 502, "OUTCOME_UNKNOWN")
    expect(server.agent.call(name, user="a"), 200)
    assert methods_heard(route).count("tools/call") == 3
    scripted.events.put(None)


def test_an_sse_endpoint_on_another_origin_is_refused(server, upstream):
    with Upstream() as other:
        server.allow(other.origin)
        elsewhere = other.route()
        for endpoint in (elsewhere.url, elsewhere.url.removeprefix("http:"), "http://[broken"):
            url = upstream.route(scripted := OnlySse(endpoint)).url
            refused = expect(server.admin.api("POST", "/imports", {"kind": "mcp", "url": url}), 502)
            assert "an endpoint on another origin" in refused["error_message"]
            scripted.events.put(None)
        assert elsewhere.heard == []

"""Successes that have no result, the headers that reach a caller, and redirects."""

import pytest
from yarl import URL

from skills_app.infra.redirects import redirect_target
from tests.harness.clients import expect, object_schema, writing
from tests.harness.tooling import Scripted, import_tools, tool
from tests.harness.upstream import Held, Upstream, UpstreamReply, raw
from tests.harness.workflows import reader, writer


def redirect(status, location):
    return UpstreamReply(b"<a>Moved</a>", status, {"Location": location}, "text/html")


@pytest.fixture(scope="module")
def write(shared_server, upstream):
    """A function that calls a write with an output schema, whose upstream gives the reply."""
    part = writer(shared_server, upstream, output_schema=object_schema(["id"]))

    def call(reply):
        part.route.replies = [reply]
        return shared_server.agent.call(part.name)

    return call


def test_a_303_after_a_write_is_a_success_that_says_where(server, write):
    reply = expect(write(redirect(303, "/orders/7")), 200)
    assert (reply["data"], reply["execution_metadata"]["response_headers"]) == (None, {"Location": "/orders/7"})


@pytest.mark.parametrize(("body", "data"), [(b"", None), ({"job": 7}, {"job": 7})])
def test_a_202_says_that_it_was_only_accepted_and_where(server, write, body, data):
    where = {"Location": "/jobs/7", "Operation-Location": "/operations/7", "Retry-After": "5"}
    reply = expect(write(UpstreamReply(body, 202, where)), 200)
    metadata = reply["execution_metadata"]
    assert (reply["data"], metadata["accepted"], metadata["response_headers"]) == (data, True, where)


@pytest.mark.parametrize(
    "headers",
    [
        [b"X-Trace: " + b"x" * 9000],
        [b"Content-Security-Policy: " + b"x" * 100_000],
        [b"Set-Cookie: c%d=1" % n for n in range(200)],
        [b"Content-Type: application/json", b"Server: a", b"Server: b"],
        [b"X-Name: Zo\xeb", b"X-Folded: a", b" b", b"X-Empty:"],
        [b"Content-Encoding: UTF-8"],
    ],
)
def test_odd_headers_do_not_lose_a_write(server, write, headers):
    reply = raw([b"201 Created", b"Content-Type: application/json", *headers], b'{"id": 7}')
    assert expect(write(reply), 200)["data"] == {"id": 7}


@pytest.mark.parametrize("header", [b"Content-Length: 99", b"Content-Length: 99999999", b"Content-Encoding: gzip"])
def test_a_write_whose_2xx_has_an_unreadable_body_is_a_partial_success(server, write, header):
    reply = expect(write(raw([b"201 Created", b"Location: /orders/7", header], b'{"id": 7, "and": "more"')), 200)
    metadata = reply["execution_metadata"]
    assert (reply["data"], metadata["partial"], metadata["response_headers"]) == (None, True, {"Location": "/orders/7"})


@pytest.mark.slow
def test_a_2xx_whose_body_never_comes_is_a_success_unless_the_body_could_hold_an_error(server, upstream):
    stalls = raw([b"200 OK", b"Content-Length: 99"], then=(held := Held()))
    plain, enveloped = (
        writer(server, upstream, stalls, execution={"timeout_ms": 3000}, response=response)
        for response in ({}, {"error_when": "response.body.ok == false"})
    )
    assert expect(server.agent.call(plain.name), 200)["execution_metadata"]["partial"] is True
    expect(server.agent.call(enveloped.name), 502, "OUTCOME_UNKNOWN")
    held.release()


def test_a_write_that_promises_no_json_gets_the_text_that_is_labelled_as_json(server, upstream):
    assert (
        expect(server.agent.call(writer(server, upstream, UpstreamReply(b"Created", 201)).name), 200)["data"]
        == "Created"
    )


def test_a_304_is_a_success_for_a_conditional_request(server, upstream):
    execution = {"request": {"header": {"If-None-Match": "input.etag"}}}
    part = reader(server, upstream, UpstreamReply(b"", 304), execution=execution, input_schema=object_schema(etag={}))
    reply = expect(server.agent.call(part.name, {"etag": '"a"'}), 200)
    assert (reply["data"], reply["execution_metadata"]["not_modified"]) == (None, True)


def test_the_listed_headers_reach_the_caller_but_no_cookie_or_credential(server, upstream):
    sent = [b"x-total-count: 42", b"Link: <a>", b"LINK: <b>", b"X-Next-Page-Token: p2", b"X-Other: 1"]
    secret = [b"Set-Cookie: a=1", b"Authorization: Bearer b", b"X-Api-Key: c", b"X-Auth-Token: d"]
    listed = ["X-Total-Count", "link", "X-Next-Page-Token", "ETag", *(each.split(b":")[0].decode() for each in secret)]
    part = reader(server, upstream, raw([b"200 OK", *sent, *secret]), execution={"response_headers": listed})
    shown = expect(server.agent.call(part.name), 200)["execution_metadata"]["response_headers"]
    assert shown == {"X-Total-Count": "42", "link": "<a>, <b>", "X-Next-Page-Token": "p2"}


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("/b%2Fc/?x=%26", "https://api.test/b%2Fc/?x=%26&key=s%2Fk"),
        ("c#part", "https://api.test/a/c?key=s%2Fk"),
        ("HTTPS://API.test:443/北 京?key=new", "https://api.test/%E5%8C%97%20%E4%BA%AC?key=new"),
        *((other, None) for other in ("http://api.test/", "https://api.test:8443/", "//other.test/", "", "//[")),
        *((other, None) for other in ("https://api.test.other.test/", "https://me@api.test/", "https://api.test:x/")),
    ],
)
def test_only_the_same_origin_is_followed_and_only_credentials_are_carried_over(location, target):
    found = redirect_target(URL("https://api.test/a/b?page=2&key=s%2Fk", encoded=True), location, {"s/k"})
    assert (found and str(found)) == target


def test_307_and_308_repeat_the_request_with_its_credentials(server, upstream):
    server.allow(upstream.origin, MOVED_TOKEN="moved-token-value")
    last = upstream.route()
    first = upstream.route(redirect(307, upstream.route(redirect(308, last.url)).path))
    also = [{"token_source": "env:MOVED_TOKEN", "query_name": "key"}]
    auth = {"type": "bearer_token", "token_source": "env:MOVED_TOKEN", "also": also}
    expect(server.agent.call(server.publish(execution=writing(first.url, auth=auth)), {"a": 1}), 200)
    (heard,) = last.heard
    assert (heard.method, heard.json, heard.rest) == ("POST", {"a": 1}, "?key=moved-token-value")
    assert heard.headers["Authorization"] == "Bearer moved-token-value"


def test_an_mcp_server_that_adds_a_slash_is_imported_and_called(server, upstream):
    scripted = Scripted(tool("ping"))
    route = upstream.route(lambda heard, _: scripted if heard.rest else redirect(307, f"{route.path}/"))
    assert expect(server.agent.call(f"{import_tools(server, route.url)}_ping"), 200)["data"] == "done"


def test_any_other_redirect_names_its_location_masked(server, upstream):
    part = writer(server, upstream)
    with Upstream() as other:
        elsewhere = other.route()
        for status, url in ((307, elsewhere.url), (301, part.route.url), (302, "/login")):
            part.route.replies = [redirect(status, f"{url}?page=2&X-Amz-Signature=abc&api_key=def")]
            failure = expect(server.agent.call(part.name), 502, "UPSTREAM_ERROR")
            assert f"{url}?page=2&X-Amz-Signature=[REDACTED]&api_key=[REDACTED]" in failure["error_message"]
    assert (elsewhere.heard, len(part.heard)) == ([], 3)
    part.route.replies = [redirect(308, part.route.url)]
    expect(server.agent.call(part.name), 502, "UPSTREAM_ERROR")
    assert len(part.heard) == 3 + 6

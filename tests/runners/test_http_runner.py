import time

import pytest

from tests.harness import free_port
from tests.harness.clients import expect, reading, writing
from tests.harness.upstream import Held, UpstreamReply, hang_up


def fields(*names):
    return {"type": "object", "properties": {name: {} for name in names}, "additionalProperties": True}


@pytest.mark.parametrize("method", ["get", "post", "put", "patch", "delete"])
def test_input_goes_in_the_query_or_the_body_as_the_method_says(server, upstream, method):
    route = upstream.route()
    name = server.publish(input_schema=fields("id"), execution=reading(route.url + "/{id}", method=f"http_{method}"))
    expect(server.agent.call(name, {"id": 7, "q": "a b"}), 200)
    (heard,) = route.heard
    in_query = method in ("get", "delete")
    assert heard.method == method.upper()
    assert (heard.rest, heard.body) == (("/7?q=a%20b", b"") if in_query else ("/7", b'{"q":"a b"}'))


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"id": "a/b?c#d"}, "/a%2Fb%3Fc%23d?v=1"),
        ({"id": "北京 %2e"}, "/%E5%8C%97%E4%BA%AC%20%252e?v=1"),
        ({"id": "x", "all": False, "from": 0}, "/x?v=1&all=false&from=0"),
        ({"id": "x", "tag": ["a&b", "c"], "none": None}, "/x?v=1&tag=a%26b&tag=c"),
        ({"id": "x", "v": 2}, "/x?v=1"),
    ],
)
def test_values_stay_values_in_a_url(server, upstream, given, sent):
    route = upstream.route()
    name = server.publish(input_schema=fields("id"), execution=reading(route.url + "/{id}?v=1"))
    expect(server.agent.call(name, given), 200)
    assert route.heard[0].rest == sent


@pytest.mark.parametrize("value", ["", ".", "..", None])
def test_a_path_value_cannot_name_another_path(server, upstream, value):
    route = upstream.route()
    name = server.publish(input_schema=fields("id"), execution=reading(route.url + "/{id}"))
    expect(server.agent.call(name, {"id": value}), 400, "VALIDATION_FAILED")
    assert route.heard == []


def test_a_form_operation_sends_a_form(server, upstream):
    route = upstream.route()
    name = server.publish(execution=reading(route.url, method="http_post", request={"body_format": "form"}))
    expect(server.agent.call(name, {"q": "a b"}), 200)
    (heard,) = route.heard
    assert (heard.body, heard.headers["Content-Type"]) == (b"q=a+b", "application/x-www-form-urlencoded")


def test_bindings_place_each_input(server, upstream):
    route = upstream.route()
    request = {
        "query": ["page"],
        "header": {"X-Locale": "input.locale"},
        "body": {"owner": "context.user_id", "source": {"value": "skillward"}},
    }
    name = server.publish(input_schema=fields("page", "locale"), execution=writing(route.url, request=request))
    expect(server.agent.call(name, {"page": 2, "locale": "zh", "owner": "u1", "text": "hi"}, user="u1"), 200)
    (heard,) = route.heard
    assert (heard.rest, heard.headers["X-Locale"]) == ("?page=2", "zh")
    assert heard.json == {"owner": "u1", "source": "skillward", "text": "hi"}
    expect(server.agent.call(name, {"locale": "zh\r\nX-Other: 1"}, user="u1"), 400, "VALIDATION_FAILED")
    expect(server.agent.call(name, {}), 400, "BAD_REQUEST")


@pytest.mark.parametrize(
    ("reply", "data"),
    [
        (UpstreamReply(b"pong", content_type="text/plain"), "pong"),
        (UpstreamReply("你好".encode("gbk"), content_type="text/plain; charset=gbk"), "你好"),
        (UpstreamReply(b'\xef\xbb\xbf{"a": 1}'), {"a": 1}),
        (UpstreamReply(b"", 204), None),
    ],
)
def test_without_an_output_schema_any_text_is_a_result(server, upstream, reply, data):
    name = server.publish(execution=reading(upstream.route(reply).url))
    assert expect(server.agent.call(name), 200)["data"] == data


def test_templates_reshape_results_and_errors_and_evaluate_nothing_twice(server, upstream):
    route = upstream.route(
        UpstreamReply({"result": {"n": 3, "text": "{{ .input }}"}}), UpstreamReply({"reason": "No station."}, 404)
    )
    response = {
        "success_template": {
            "data": {"n": "{{ .response.body.result.n }}", "say": "<{{ .response.body.result.text }}>"}
        },
        "error_template": {"error_message": "{{ .response.body.reason }}", "suggestion": "Try a larger city."},
    }
    name = server.publish(execution=reading(route.url), response=response)
    assert expect(server.agent.call(name), 200)["data"] == {"n": 3, "say": "<{{ .input }}>"}
    refusal = expect(server.agent.call(name), 404, "UPSTREAM_REJECTED")
    assert (refusal["error_message"], refusal["suggestion"]) == ("No station.", "Try a larger city.")


@pytest.mark.parametrize(
    ("theirs", "ours", "code", "retryable"),
    [
        (422, 422, "UPSTREAM_REJECTED", False),
        (401, 502, "UPSTREAM_ERROR", False),
        (429, 429, "RATE_LIMIT_EXCEEDED", True),
        (503, 502, "UPSTREAM_ERROR", True),
    ],
)
def test_an_upstreams_failure_keeps_its_reason(gateway, upstream, theirs, ours, code, retryable):
    route = upstream.route(UpstreamReply({"error": {"message": "The reason."}}, theirs, {"Retry-After": "7"}))
    response = gateway.agent.call(gateway.publish(execution=reading(route.url)))
    failure = expect(response, ours, code)
    assert "The reason." in failure["error_message"]
    assert failure["error"]["retryable"] is retryable
    assert response.headers.get("Retry-After") == ("7" if retryable else None)


def test_a_302_is_not_followed_and_no_cookie_is_kept(server, upstream):
    elsewhere = upstream.route()
    route = upstream.route(UpstreamReply(b"", 302, {"Location": elsewhere.url, "Set-Cookie": "session=1"}))
    name = server.publish(execution=reading(route.url))
    for _ in range(2):
        expect(server.agent.call(name), 502, "UPSTREAM_ERROR")
    assert (elsewhere.heard, route.heard[1].headers["Cookie"]) == ([], None)


def endless(chunk, pause):
    def answer(heard, connection):
        connection.close_connection = True
        connection.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n")
        for _ in range(2000):
            connection.wfile.write(chunk)
            time.sleep(pause)

    return answer


def test_the_timeout_stops_a_slow_drip(gateway, upstream):
    name = gateway.publish(execution=reading(upstream.route(endless(b".", 0.05)).url, timeout_ms=400))
    expect(gateway.agent.call(name), 504, "TIMEOUT")


def test_a_reply_past_the_limit_is_cut_off(server, upstream):
    name = server.publish(execution=reading(upstream.route(endless(b"." * 2**16, 0)).url, timeout_ms=60000))
    assert "10,485,760" in expect(server.agent.call(name), 502, "OUTPUT_INVALID")["error_message"]


@pytest.mark.parametrize("execution", [reading, lambda url, **more: writing(url, idempotent=True, **more)])
def test_what_is_safe_to_repeat_is_retried(gateway, upstream, execution):
    route = upstream.route(UpstreamReply(status=500), hang_up, UpstreamReply())
    name = gateway.publish(execution=execution(route.url, max_retries=2, backoff_factor=1))
    assert expect(gateway.agent.call(name), 200)["execution_metadata"]["retry_count"] == 2
    assert len({heard.headers["Idempotency-Key"] for heard in route.heard}) == 1


@pytest.mark.parametrize(
    ("reply", "policy"), [(UpstreamReply(status=400), {}), (UpstreamReply(status=500), {"retry_on": ["TIMEOUT"]})]
)
def test_only_the_listed_failures_are_retried(server, upstream, reply, policy):
    route = upstream.route(reply)
    assert not server.agent.call(server.publish(execution=reading(route.url, max_retries=2, **policy))).ok
    assert len(route.heard) == 1


@pytest.mark.parametrize("method", ["http_post", "http_put", "http_delete"])
@pytest.mark.parametrize(
    ("reply", "code"),
    [(Held(), "OUTCOME_UNKNOWN"), (hang_up, "OUTCOME_UNKNOWN"), (UpstreamReply(status=500), "UPSTREAM_ERROR")],
)
def test_a_write_that_may_have_taken_effect_is_sent_once(server, upstream, method, reply, code):
    route = upstream.route(UpstreamReply(), reply)
    name = server.publish(execution=writing(route.url, method=method, max_retries=3))
    expect(server.agent.call(name), 200)  # So that the next one meets a kept connection.
    if isinstance(reply, Held):
        server.override(name, timeout_ms=2000)
    assert expect(server.agent.call(name), 502, code)["error"]["retryable"] is False
    assert len(route.heard) == 2


def test_a_write_is_sent_again_after_a_429_or_a_failure_to_connect(server, upstream):
    route = upstream.route(UpstreamReply(status=429, headers={"Retry-After": "0"}), UpstreamReply())
    expect(server.agent.call(server.publish(execution=writing(route.url, max_retries=1))), 200)
    assert len(route.heard) == 2

    closed = server.allow(f"http://127.0.0.1:{free_port()}")["origin"]
    failure = expect(server.agent.call(server.publish(execution=writing(closed, max_retries=1))), 502, "NETWORK_ERROR")
    assert (failure["execution_metadata"]["retry_count"], failure["error"]["retryable"]) == (1, True)

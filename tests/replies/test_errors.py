"""What a caller learns from an upstream's error."""

import time

import pytest

from skills_app.runners.http_reasons import reason_in
from tests.harness.clients import expect, reading
from tests.harness.tooling import call_tool
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import writer

SHORT = "too short"
SHAPES = {
    "FastAPI": ({"detail": [{"loc": ["body", "name"], "msg": SHORT, "type": "x", "input": "a"}]}, "", "body.name"),
    "Litestar": (
        {"detail": "Failed", "extra": [{"message": SHORT, "key": "name", "source": "body"}]},
        "Failed",
        "name",
    ),
    "RFC 9457": ({"title": "Invalid", "errors": [{"detail": SHORT, "pointer": "#/name"}]}, "Invalid", "#/name"),
    "RFC 7807": ({"title": "Invalid", "invalid-params": [{"name": "name", "reason": SHORT}]}, "Invalid", "name"),
    "JSON:API": (
        {"errors": [{"title": "Bad", "detail": SHORT, "source": {"pointer": "/data/name"}}]},
        "",
        "/data/name",
    ),
    "Google": (
        {
            "error": {
                "message": "Invalid",
                "details": [{"@type": "t", "fieldViolations": [{"field": "name", "description": SHORT}]}],
            }
        },
        "Invalid",
        "name",
    ),
    "GraphQL": (
        {"errors": [{"message": SHORT, "locations": [{"line": 1}], "path": ["user", 0]}], "data": None},
        "",
        "user.0",
    ),
    "ASP.NET": ({"title": "Invalid", "status": 400, "errors": {"Title": [SHORT]}}, "Invalid", "Title"),
    "Jira": ({"errorMessages": [], "errors": {"summary": SHORT}}, "", "summary"),
    "Jira, a field named like a message": ({"errorMessages": [], "errors": {"description": SHORT}}, "", "description"),
    "Stripe": ({"error": {"message": SHORT, "param": "name"}}, SHORT, "name"),
    "OData": (
        {"error": {"message": {"value": "Invalid"}, "details": [{"target": "name", "message": SHORT}]}},
        "Invalid",
        "name",
    ),
    "GitHub": (
        {"message": "Invalid", "errors": [{"resource": "Issue", "field": "name", "code": SHORT}]},
        "Invalid",
        "name",
    ),
    "Feishu": (
        {"code": 99, "msg": "Invalid", "error": {"field_violations": [{"field": "name", "description": SHORT}]}},
        "Invalid [99]",
        "name",
    ),
    "a bare list": ([{"message": SHORT, "field": "name"}], "", "name"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_frameworks_details_are_found(shape):
    body, headline, field = SHAPES[shape]
    text = f"{headline} ({field}: {SHORT})" if headline else f"{field}: {SHORT}"
    assert reason_in(body) == (text, [{"field": field, "message": SHORT}])


def test_a_map_of_fields_gives_a_detail_for_each_message():
    body = {"title": [SHORT], "non_field_errors": ["No."], "lines": [{}, {"price": ["Too low."]}]}
    details = [
        {"field": "title", "message": SHORT},
        {"message": "No."},
        {"field": "lines.1.price", "message": "Too low."},
    ]
    assert reason_in(body).details == details
    assert all(detail["message"] in reason_in(body).text for detail in details)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ({"errcode": 40001, "errmsg": "invalid credential"}, "invalid credential [40001]"),
        ({"code": 1002, "msg": "参数错误", "data": None}, "参数错误 [1002]"),
        ({"Response": {"Error": {"Code": "AuthFailure", "Message": "签名过期"}}}, "签名过期 [AuthFailure]"),
        (
            {"ok": False, "error": "invalid_blocks", "response_metadata": {"messages": [SHORT]}},
            f"invalid_blocks ({SHORT})",
        ),
        ({"statusCode": 400, "message": ["a", "b"], "error": "Bad Request"}, "Bad Request (a; b)"),
        ({"message": "Invalid", "details": "No such region."}, "Invalid (No such region.)"),
        ({"why": "unknown"}, '{"why":"unknown"}'),
        ("Not\n found", "Not found"),
    ],
)
def test_other_shapes_keep_their_reason(body, text):
    assert reason_in(body).text == text


def test_details_are_bounded():
    text, details = reason_in({"message": "m" * 9000, "errors": [{"field": "f" * 9000, "message": "x" * 9000}] * 9000})
    assert (len(text) < 2100, len(details), {len(details[0][key]) for key in ("field", "message")}) == (
        True,
        20,
        {100, 300},
    )


def test_details_reach_the_caller_and_the_model_masked(server, upstream):
    errors = [
        {"field": "name", "message": "must start with team/"},
        {"field": "pin", "message": "hunter2hunter2 is weak"},
    ]
    part = writer(server, upstream, UpstreamReply({"message": "Invalid request", "errors": errors}, 422))
    given = {"password": "hunter2hunter2"}
    failure = expect(server.agent.call(part.name, given), 422, "UPSTREAM_REJECTED")
    assert failure["error"]["details"] == [errors[0], {"field": "pin", "message": "[REDACTED] is weak"}]
    said = call_tool(server.agent, part.name, given)["content"][0]["text"]
    assert "Invalid request (name: must start with team/; pin: [REDACTED] is weak)" in said


def test_each_status_means_what_http_says(server, upstream):
    route = upstream.route()
    name = server.publish(execution=reading(route.url))

    def answer(status, headers=None):
        route.replies = [UpstreamReply({"message": "No."}, status, headers or {})]
        reply = server.agent.call(name).json()
        return (
            reply["status_code"],
            reply["error"]["code"],
            reply["error"]["retryable"],
            reply["error"].get("retry_after"),
        )

    assert answer(403, {"Retry-After": "7"}) == (429, "RATE_LIMIT_EXCEEDED", True, 7)
    *limited, wait = answer(403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 3600})
    assert (limited, 3000 < wait <= 3600) == ([429, "RATE_LIMIT_EXCEEDED", True], True)
    assert answer(429, {"RateLimit-Remaining": "0", "RateLimit-Reset": "9"}) == (429, "RATE_LIMIT_EXCEEDED", True, 9)
    assert answer(403, {"x-ratelimit-remaining": "12"}) == (403, "UPSTREAM_REJECTED", False, None)
    assert answer(408) == (504, "TIMEOUT", True, None)
    assert answer(425) == (425, "UPSTREAM_REJECTED", True, None)
    assert answer(409, {"Retry-After": "1.5"}) == (409, "UPSTREAM_REJECTED", True, 2)
    assert answer(501) == (502, "UPSTREAM_ERROR", False, None)


def test_a_write_is_sent_again_after_a_rate_limits_403_and_not_after_a_408(server, upstream):
    replies = UpstreamReply(status=403, headers={"Retry-After": "0"}), UpstreamReply(status=408)
    part = writer(server, upstream, *replies, execution={"max_retries": 3})
    assert "Do not send it again" in expect(server.agent.call(part.name), 504, "TIMEOUT")["suggestion"]
    assert len(part.heard) == 2

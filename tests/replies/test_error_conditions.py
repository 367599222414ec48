"""Errors that an upstream or a Python function gives as a success."""

import json
from decimal import Decimal

import pytest

from skills_app.manifests.error_conditions import status_of_error
from tests.harness.clients import expect, manifest, object_schema, reading
from tests.harness.pages import visit
from tests.harness.releasing import draft, two_active
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import reader
from tests.releases.test_rollouts import call_until_the_ramp_ends
from tests.runners.test_python_runner import list_toys, python

ERRCODE, NOT_OK = "response.body.errcode != 0", "response.body.ok == false"
GRAPHQL = "size(response.body.errors) > 0 && response.body.?data.orValue(null) == null"
REFUSAL = UpstreamReply({"errcode": 40001, "errmsg": "invalid credential"}, content_type="text/plain")


@pytest.mark.parametrize(
    ("condition", "body", "is_error"),
    [
        (ERRCODE, {"errcode": 40001}, True),
        *((ERRCODE, body, False) for body in ({"errcode": 0}, {"errcode": 0.0}, {}, [1], "text", None)),
        (NOT_OK, {"ok": False}, True),
        (NOT_OK, {"items": []}, False),
        (f"{ERRCODE} || {NOT_OK}", {"ok": False}, True),
        (GRAPHQL, {"errors": [{}]}, True),
        (GRAPHQL, {"errors": [{}], "data": None}, True),
        (GRAPHQL, {"errors": [{}], "data": {"a": 1}}, False),
        ("response.body.errcode", {"errcode": 1}, False),
        (
            "response.body['err-code'] != 0",
            {"err-code": 1, "price": Decimal("1.000000000000000001"), "id": 10**400},
            True,
        ),
        (ERRCODE, {"errcode": 2**70}, True),
        ("response.body.state != 'ok'", {"state": "ok\0not"}, True),
        ("response.body.size() == 2 && response.body.a == 1", {"a": 1, "b": 2}, True),
        ("response.body.startsWith('ERROR')", "ERROR: no", True),
        ("response.body.exists(row, row.failed)", [{"failed": False}] * 20_000, False),
        ("response.headers['X-Failed'] == '1' && response.status_code == 200", None, True),
    ],
)
def test_a_reply_is_an_error_only_if_the_condition_is_true(condition, body, is_error):
    assert status_of_error(condition, "", body, 200, {"x-failed": "1"}) == (400 if is_error else None)


@pytest.mark.parametrize(
    ("code", "status"), [(404, 404), ("503", 503), (429.0, 429), (200, 400), (40001, 400), (None, 400)]
)
def test_a_status_that_is_not_an_errors_gives_400(code, status):
    assert status_of_error("true", "response.body.code", {"code": code}, 200, {}) == status


@pytest.mark.parametrize(
    ("response", "said"),
    [
        ({"error_when": "response.body.errcode !="}, "error_when cannot be used"),
        ({"error_when": "body.errcode != 0"}, "undeclared reference to 'body"),
        ({"error_when": "response.json.errcode != 0"}, "no json"),
        ({"error_when": "size(response.body)"}, "wrong type"),
        ({"error_when": ERRCODE, "error_status": "'bad'"}, "error_status cannot be used"),
        ({"error_when": ERRCODE, "error_status": "200"}, "400 to 599"),
        ({"error_status": 502}, "without error_when"),
    ],
)
def test_an_expression_that_cannot_work_is_refused_at_registration(server, upstream, response, said):
    refused = server.author.api("POST", "/skills", manifest(execution=reading(upstream.origin), response=response))
    assert said in json.dumps(expect(refused, 400, "MANIFEST_INVALID"))


def test_an_error_in_a_200_fails_the_call_with_its_reason(server, upstream):
    part = reader(server, upstream, REFUSAL, {"errcode": 0}, response={"error_when": ERRCODE})
    assert (
        "invalid credential [40001]" in expect(server.agent.call(part.name), 400, "UPSTREAM_REJECTED")["error_message"]
    )
    assert expect(server.agent.call(part.name), 200)["data"] == {"errcode": 0}


def test_it_is_worded_by_the_template_and_treated_as_its_status(server, upstream):
    response = {
        "error_when": ERRCODE,
        "error_status": "{-1: 503, 45009: 429}[response.body.errcode]",
        "error_template": {"error_message": "WeCom: {{ .response.body.errcode }}"},
    }
    replies = ({"errcode": code} for code in (-1, 45009, 7))
    part = reader(server, upstream, *replies, response=response)
    for code, *error in (
        (-1, 502, "UPSTREAM_ERROR"),
        (45009, 429, "RATE_LIMIT_EXCEEDED"),
        (7, 400, "UPSTREAM_REJECTED"),
    ):
        assert expect(server.agent.call(part.name), *error)["error_message"] == f"WeCom: {code}"


def test_an_error_that_stands_for_a_401_gets_a_new_token(server, upstream):
    server.allow(upstream.origin, ENVELOPE_SECRET="envelope-secret-value")
    tokens = upstream.route(*(UpstreamReply({"access_token": f"token-{n}"}) for n in (1, 2)))
    auth = {"type": "oauth2", "token_url": tokens.url, "client_id": "a", "client_secret_source": "env:ENVELOPE_SECRET"}
    response = {"error_when": ERRCODE, "error_status": 401}
    part = reader(server, upstream, REFUSAL, {"errcode": 0}, execution={"auth": auth}, response=response)
    expect(server.agent.call(part.name), 200)
    assert [heard.headers["Authorization"] for heard in part.heard] == ["Bearer token-1", "Bearer token-2"]


@pytest.mark.slow
def test_a_ramp_rolls_back_a_version_that_only_answers_so(server, upstream):
    version = two_active(server, upstream, REFUSAL, response={"error_when": ERRCODE})
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1s"})
    call_until_the_ramp_ends(server, version)
    assert (version.read()["status"], version.read()["status_by"]) == ("inactive", "(ramp)")


@pytest.mark.slow
def test_the_gate_and_the_dashboard_count_it(own_server, upstream):
    server = own_server()
    route = upstream.route(UpstreamReply({"errcode": 0}), REFUSAL)
    version = draft(server, route.url, response={"error_when": ERRCODE}).approved()
    version.rollout(testers={"agents": [server.agent.name]}, gate={"min_calls": 1, "hold": "0s", "p95_ms": None})
    for _ in range(8):
        server.agent.call(version.name)
    server.until_chained()
    assert "refused 7 of 8" in expect(version.move(server.owner, "active"), 409, "RELEASE_BLOCKED")["error_message"]
    page = visit(server.owner)
    page.goto("/admin/")
    page.shows("12.5%")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"response": {"error_when": ERRCODE}}, "invalid credential"),
        ({"output_schema": object_schema(["name"])}, "does not keep to the contract"),
    ],
)
def test_the_test_command_fails_on_such_an_error_and_on_a_mismatch_that_callers_get(server, upstream, fields, said):
    execution = reading(upstream.route(REFUSAL, UpstreamReply({"errcode": 0})).url, on_invalid_output="pass")
    name = server.publish(execution=execution, examples=[{"query": "Who?", "input": {}}], **fields)
    server.grant(name, server.author)
    result = server.cli(server.author, "test", f"{name}@1.0.0")
    assert (result.returncode, said in result.stdout) == (1, True), result.stdout + result.stderr


@pytest.mark.slow
def test_a_python_function_refuses_by_returning_an_error_that_its_schema_does_not_allow(server):
    execution = python("later", circuit_breaker={"consecutive": 1})
    name = list_toys(server).publish(execution=execution, output_schema=object_schema(["summary"]))
    for given in (
        {"error": "Too long."},
        {"error": {"message": "Too long."}},
        {"ok": False, "error_message": "Too long."},
    ):
        refusal = expect(server.agent.call(name, given | {"suggestion": "Cut it."}), 422, "UPSTREAM_REJECTED")
        assert (refusal["error_message"], refusal["suggestion"]) == ("Too long.", "Cut it.")
    allowed = {"summary": "", "error": "One page was skipped."}
    assert expect(server.agent.call(name, allowed), 200)["data"] == allowed
    expect(server.agent.call(name, {"error": None}), 502, "OUTPUT_INVALID")

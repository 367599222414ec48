"""What an import proposes about replies: their headers, errors that come with status 200, and ids named "token"."""

import pytest

from tests.harness.clients import expect
from tests.harness.openapi import body, document, operation, parameter, released
from tests.harness.upstream import UpstreamReply
from tests.imports.drafting import drafts_from, replying

TEXT, NUMBER, FLAG, OBJECT, LIST = ({"type": kind} for kind in ("string", "integer", "boolean", "object", "array"))


def fields(**properties):
    return {"type": "object", "properties": properties}


def test_the_declared_headers_that_a_model_needs_reach_it(server, upstream):
    useful = ["X-Total-Count", "Link", "ETag", "Location", "X-Next-Page-Token", "X-WP-TotalPages", "x-ms-continuation"]
    others = ["Set-Cookie", "X-Auth-Token", "X-Session-Id", "X-RateLimit-Limit", "X-Request-Id", "Server", "X-Page-Key"]
    headers = {name: {"schema": TEXT} for name in [*useful, *others]} | {"X-Page-Key": {"x-sensitive": True}}
    responses = {"200": {"$ref": "#/components/responses/Page"}, "429": {"headers": {"Retry-After": {}}}}
    components = {"responses": {"Page": {"headers": headers}}}
    described = document({"/": {"get": operation("a", responses=responses)}}, components=components)
    assert drafts_from(described)["a"].document["execution"]["response_headers"] == useful
    paged = document({"/": {"get": operation("a", parameters=[{"name": "per_page", "in": "query"}])}})
    assert drafts_from(paged)["a"].document["execution"]["response_headers"] == ["Link", "X-Total-Count"]
    route = upstream.route(UpstreamReply([], headers={"X-Total-Count": "42", "X-Session-Id": "s"}))
    metadata = expect(server.agent.call(released(server, described, route)["a"]), 200)["execution_metadata"]
    assert {name.lower(): value for name, value in metadata["response_headers"].items()} == {"x-total-count": "42"}


SLACK = replying(fields(ok=FLAG | {"enum": [True]}, ts=TEXT)) | {
    "default": replying(fields(ok=FLAG, error=TEXT))["200"]
}
# Each envelope has replies that are results, and replies that are errors.
ENVELOPES = {
    "wechat": (
        replying(fields(errcode=NUMBER, errmsg=TEXT, openid=TEXT)),
        [{"errcode": 0}, {"errcode": "0"}, {"errcode": None}, {"openid": "a"}],
        [{"errcode": 40001, "errmsg": "invalid credential"}, {"errcode": -1}],
    ),
    "slack": (SLACK, [{"ok": True}, {}], [{"ok": False}]),
    "flat": (replying(fields(ok=FLAG, error=TEXT, channel=TEXT)), [{"ok": True}], [{"ok": False}]),
    "success": (replying({"allOf": [fields(success=FLAG), fields(data=LIST)]}), [[]], [{"success": False}]),
    "example": (replying({}, example={"success": True, "message": "Done"}), [{"success": True}], [{"success": False}]),
    "named": (
        replying(fields(code=NUMBER | {"description": "1：成功，0：失败"}, msg=TEXT)),
        [{"code": 1}],
        [{"code": 0}],
    ),
    "nonzero": (
        replying(fields(code=NUMBER | {"description": "错误码，非 0 表示失败"}, msg=TEXT, data=OBJECT)),
        [{"code": 0}],
        [{"code": 99991663, "data": {"a": 1}}],
    ),
    "text": (replying(fields(code=TEXT | {"example": "00000"}, message=TEXT)), [{"code": "00000"}], [{"code": "A01"}]),
    "unsaid": (
        replying(fields(code=NUMBER, msg=TEXT, data=OBJECT)),
        [{"code": 0}, {"code": 200}, {"code": 20000, "data": {"a": 1}}],
        [{"code": 500, "data": None}, {"code": 1}, {"code": 1, "data": {}}],
    ),
    "graphql": (
        replying(fields(data=OBJECT, errors=LIST)),
        [{"data": {"a": None}, "errors": [{}]}, {"data": None, "errors": []}, {"data": {}}],
        [{"errors": [{"message": "No."}]}, {"data": None, "errors": [{}]}],
    ),
}


def test_an_error_with_status_200_is_a_failure_where_the_document_shows_an_envelope(server, upstream):
    paths = {f"/{name}": {"post": operation(name, responses=each[0])} for name, each in ENVELOPES.items()}
    code = NUMBER | {"description": "The HTTP status. 200 means success."}
    paths["/http"] = {"post": operation("http", responses=replying(fields(code=code, message=TEXT)))}
    assert {"counts as an error when" in each.notes[0] for each in drafts_from(document(paths)).values()} == {True}
    names = released(server, document(paths), route := upstream.route())

    def call(name, reply):
        route.replies = [UpstreamReply(reply)]
        return server.agent.call(names[name])

    for name, (_, results, errors) in ENVELOPES.items():
        statuses = [call(name, reply).status_code for reply in [*results, *errors]]
        assert (name, statuses) == (name, [200] * len(results) + [400] * len(errors))
    assert "invalid credential" in call("wechat", ENVELOPES["wechat"][2][0]).json()["error_message"]
    assert [call("http", {"code": code}).status_code for code in (201, 404, 7)] == [200, 404, 400]


@pytest.mark.parametrize(
    "schema",
    [
        fields(sid=TEXT, error_code=NUMBER, error_message=TEXT, to=TEXT),
        fields(id=NUMBER, errcode=NUMBER, errmsg=TEXT),
        fields(ok=FLAG),
        fields(name=TEXT, ok=FLAG, error=TEXT),
        fields(build=NUMBER, success=FLAG, message=TEXT),
        fields(success=NUMBER, errors=NUMBER),
        fields(code=TEXT, message=TEXT),
        fields(code=TEXT | {"enum": ["ok", "accepted", "error"]}, message=TEXT),
        fields(code=NUMBER, message=TEXT),
        fields(code=NUMBER, msg=TEXT, discount=NUMBER),
        fields(imported=NUMBER, data=LIST, errors=LIST),
        fields(data=NUMBER, errors=NUMBER),
        {"type": "array", "items": fields(errcode=NUMBER, errmsg=TEXT)},
        fields(job=fields(success=FLAG, error=TEXT)),
    ],
)
def test_a_records_own_fields_are_no_envelope(schema):
    draft = drafts_from(document({"/": {"get": operation("a", responses=replying(schema))}}))["a"]
    assert ("response" in draft.document, draft.reason, draft.notes) == (False, "", [])


def giving_and_taking(name, place, path="/things", reply=TEXT, **taken):
    taker = operation("take", parameters=[parameter(name, place, **taken)] if place != "body" else [])
    taker |= {"requestBody": body(fields(**{name: TEXT}))} if place == "body" else {}
    giver = operation("give", responses=replying(fields(**{name: reply})))
    return document({path: {"get": giver}, f"/take/{{{name}}}" if place == "path" else "/take": {"post": taker}})


@pytest.mark.parametrize(
    ("described", "is_an_id"),
    [
        (giving_and_taking("docToken", "path"), True),
        (giving_and_taking("folder_token", "query"), True),
        (giving_and_taking("app_token", "path"), True),
        (giving_and_taking("app_token", "query"), False),
        (giving_and_taking("doc_token", "header"), False),
        (giving_and_taking("doc_token", "body"), False),
        *((giving_and_taking(name, "path"), False) for name in ("access_token", "webhook_token", "token", "secret")),
        (giving_and_taking("acme_token", "query", "/auth/login"), False),
        (giving_and_taking("acme_token", "path", description="It authenticates the caller."), False),
        (giving_and_taking("doc_token", "path", reply=TEXT | {"x-sensitive": True}), False),
    ],
)
def test_a_token_is_an_id_only_if_another_operation_takes_it_as_one(described, is_an_id):
    for draft in drafts_from(described).values():
        is_noted = any("look like ids" in note for note in draft.notes)
        assert ("'x-sensitive': False" in repr(draft.document), is_noted) == (is_an_id, is_an_id)


def test_an_agent_can_pass_an_id_on_and_the_documents_own_marks_hold(server, upstream):
    shown, hidden = TEXT | {"x-sensitive": False}, TEXT | {"x-sensitive": True}
    large = fields(
        **{f"field_{n}": TEXT for n in range(600)}, doc_token=TEXT, access_token=TEXT, token=shown, ssid=hidden
    )
    responses = replying(fields(items=LIST | {"items": {"$ref": "#/components/schemas/Doc"}})) | {"204": {}}
    paths = {"/docs": {"get": operation("list", responses=responses)}, "/docs/{doc_token}": {"get": operation("read")}}
    doc = {name: f"value-of-{name}" for name in ("doc_token", "access_token", "token", "ssid")}
    route = upstream.route(
        UpstreamReply({"items": [doc]}), UpstreamReply({"url": doc["doc_token"]}), UpstreamReply(b"")
    )
    names = released(server, document(paths, components={"schemas": {"Doc": large}}), route)
    (got,) = expect(server.agent.call(names["list"]), 200)["data"]["items"]
    assert got == doc | {"access_token": "[REDACTED]", "ssid": "[REDACTED]"}
    assert (
        expect(server.agent.call(names["read"], {"doc_token": got["doc_token"]}), 200)["data"]["url"]
        == got["doc_token"]
    )
    assert route.heard[-1].rest == "/docs/value-of-doc_token"
    assert expect(server.agent.call(names["list"]), 200)["data"] is None


def test_an_operation_that_declares_json_and_answers_with_a_pdf_gives_the_file(server, upstream):
    described = document({"/": {"get": operation("a", responses=replying(fields(id=TEXT)))}})
    name = released(server, described, upstream.route(UpstreamReply(b"%PDF", content_type="application/pdf")))["a"]
    assert expect(server.agent.call(name), 200)["data"] == {"media_type": "application/pdf", "base64": "JVBERg=="}

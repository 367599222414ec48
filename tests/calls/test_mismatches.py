"""Results that do not match their output schema, under `on_invalid_output: pass`."""

import pytest

from skills_app.schemas.mismatches import find_mismatches
from skills_app.schemas.redaction import MASK, Secrets, redact
from skills_app.schemas.schema import Schema
from tests.harness import eventually, unique
from tests.harness.clients import expect, id_of, object_schema, reading
from tests.harness.openapi import document, manifest_of, operation, released
from tests.harness.pages import visit
from tests.harness.tooling import Scripted, call_tool, import_tools, rpc, text, tool
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader, writer

OWNED = object_schema(["owner"], owner={"type": "string"})
NO_OWNER, MISMATCH = {"owner": None}, [{"path": "/owner", "message": "null is not a string"}]
PASS = {"on_invalid_output": "pass"}


def mismatch_in(reply):
    return reply["execution_metadata"].get("output_mismatch")


def mismatches(schema, data):
    schema, hidden = Schema(schema), Secrets()
    found = find_mismatches(schema, data, redact(data, schema, hidden, fits_schema=False), hidden)
    return [(each.path, each.message, each.field, each.keyword) for each in found]


@pytest.mark.parametrize(
    ("schema", "data", "expected"),
    [
        (OWNED, {}, ("/owner", "is required", "owner", "required")),
        (OWNED, "Signed out", ("", "the value is not an object", "$", "type")),
        ({"items": {"enum": ["a"]}}, ["private"], ("/0", "the value is not allowed", "[]", "enum")),
        ({"anyOf": [OWNED, {"type": "null"}]}, NO_OWNER, ("/owner", "null is not a string", "owner", "null")),
        ({"additionalProperties": OWNED}, {"17": {}}, ("/17/owner", "is required", "*", "required")),
        (
            {"properties": {"a": {}}, "additionalProperties": False},
            {"li@example.com": 1},
            ("/li@example.com", "is not a known field", "*", "additionalProperties"),
        ),
        (
            object_schema(by_tax_id={"additionalProperties": OWNED, "x-sensitive": True}),
            {"by_tax_id": {"91-1144442": {}}},
            ("/by_tax_id", "holds a value that does not match the schema", "by_tax_id.*", "required"),
        ),
    ],
)
def test_a_mismatch_quotes_no_value_and_its_field_has_only_the_schemas_names(schema, data, expected):
    assert mismatches(schema, data) == [expected]


def test_the_list_is_bounded_and_one_fault_does_not_fill_it():
    schema = object_schema(items={"items": OWNED}, total={"type": "integer"})
    paths = [path for path, *_ in mismatches(schema, {"items": [NO_OWNER] * 500, "total": "500"})]
    assert paths == ["/items/0/owner", "/items/1/owner", "/items/2/owner", "/total"]
    assert len(mismatches({"required": [f"field_{n}" for n in range(99)]}, {})) == 20


@pytest.mark.both_modes
def test_an_imported_schema_loses_no_reply_and_its_author_sees_the_mismatches(server, upstream):
    schema = object_schema(items={"type": "array", "items": OWNED}, sizes={"additionalProperties": {"type": "integer"}})
    data = {"items": [NO_OWNER, NO_OWNER], "sizes": {"a-callers-key": "a-private-value"}}
    replies = {"200": {"description": "Done.", "content": {"application/json": {"schema": schema}}}}
    described = document({"/": {"get": operation("list", responses=replies)}})
    name = released(server, described, upstream.route(UpstreamReply(data)))["list"]
    for _ in range(11):
        reply = expect(server.agent.call(name), 200)
    assert reply["data"] == data
    assert [each["path"] for each in mismatch_in(reply)] == ["/items/0/owner", "/items/1/owner", "/sizes/a-callers-key"]
    assert server.breaker(name)["state"] == "closed"
    eventually(lambda: server.owner.get(f"/skills/{name}/rollout")["versions"][0]["success_rate"] == 1)

    counted = sorted(tuple(each.values()) for each in server.author.get(f"/skills/{name}")["output_mismatches"])
    assert counted == [("1.0.0", "items[].owner", "null", 11), ("1.0.0", "sizes.*", "type", 11)]
    ((skill_id,),) = server.deployment.sql("SELECT id FROM skills_app_skill WHERE name = %s", name)
    page = visit(server.author).goto(f"/admin/skills_app/skill/{skill_id}/change/")
    assert "items[].owner It was null 1.0.0 11" in page.text()
    assert "a-callers-key" not in page.source
    assert "a-private-value" not in page.source

    # An edited copy passes too, without saying so, for as long as it has the imported schema.
    copy = manifest_of(server, name)
    del copy["execution"]["on_invalid_output"]
    own = copy["contract"] | {"output_schema": OWNED, "examples": []}
    for edits, status in (({"version": "1.1.0"}, 200), ({"version": "2.0.0", "contract": own}, 502)):
        server.author.do("POST", "/skills", copy | edits)
        server.force(name, edits["version"])
        expect(server.agent.call(f"{name}/{edits['version']}"), status)


def test_it_fails_by_default_and_then_too_the_author_sees_the_field(server, upstream):
    part = reader(server, upstream, NO_OWNER, output_schema=OWNED)
    expect(server.agent.call(part.name), 502, "OUTPUT_INVALID")
    assert [each["path"] for each in server.author.get(f"/skills/{part.name}")["output_mismatches"]] == ["owner"]


def test_a_poll_a_replay_a_cached_result_and_a_workflow_keep_the_mismatch(server, upstream):
    replies = NO_OWNER, UpstreamReply(status=500), NO_OWNER
    cached = PASS | {"fallback_strategy": "return_cached"}
    part, key = reader(server, upstream, *replies, output_schema=OWNED, execution=cached), unique("key")
    first = expect(server.agent.call(part.name, key=key), 200)
    later = [server.agent.collect(id_of(first)), server.agent.call(part.name, key=key), server.agent.call(part.name)]
    assert [mismatch_in(reply) for reply in (first, *(each.json() for each in later))] == [MISMATCH] * 4
    assert later[-1].json()["execution_metadata"]["degraded"] is True

    held = writer(server, upstream)
    server.rule(held.name, "require_approval")
    call_id = id_of(expect(server.agent.call(server.publish(execution=flow(part.step("it"), held.step()))), 202))
    server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
    assert mismatch_in(expect(server.agent.collect(call_id), 200)) == [MISMATCH[0] | {"step": 1, "skill": part.name}]


def test_a_marked_field_stays_masked_in_a_reply_of_another_shape(server, upstream):
    schema = object_schema(tax_id={"type": "string", "x-sensitive": True})
    part = reader(server, upstream, UpstreamReply([{"tax_id": "91-1144442"}]), output_schema=schema, execution=PASS)
    reply = server.agent.call(part.name)
    assert expect(reply, 200)["data"] == server.record(reply)["output"] == [{"tax_id": MASK}]


def test_an_mcp_tool_may_miss_its_schema_or_give_no_structured_content(server, upstream):
    scripted = Scripted(tool("do", outputSchema=OWNED))
    prefix = import_tools(server, upstream.route(scripted).url)
    listed = rpc(server.agent, "tools/list", query=f"?tags={prefix}").json()["result"]["tools"]
    assert (listed[0]["name"], "outputSchema" in listed[0]) == (f"{prefix}_do", False)
    for result, expected in (
        ({"content": [text("No owner.")], "structuredContent": NO_OWNER}, MISMATCH),
        ({"content": [text('{"owner": "Li"}')]}, None),
        ({"content": [text("Done.")]}, [{"path": "", "message": "the value is not an object"}]),
        ({"content": [text("One."), text("Two.")]}, [{"path": "/owner", "message": "is required"}]),
    ):
        scripted.result = result
        got = call_tool(server.agent, f"{prefix}_do")
        assert ({key: got[key] for key in result}, got["isError"]) == (result, False)
        assert mismatch_in(got["_meta"]["skillward/reply"]) == expected


@pytest.mark.slow
def test_a_probe_whose_result_misses_the_schema_closes_the_breaker(server, upstream):
    route = upstream.route(UpstreamReply(status=503), UpstreamReply(NO_OWNER))
    execution = reading(route.url, circuit_breaker={"consecutive": 1, "probe_every": "1s"}, **PASS)
    name = server.publish(execution=execution, output_schema=OWNED, examples=[{"query": "Who?", "input": {}}])
    expect(server.agent.call(name), 502)
    eventually(lambda: len(route.heard) > 1 and server.breaker(name)["state"] == "closed")

"""Inputs as models and their clients write them: under listed names, with nulls, and as JSON text."""

from decimal import Decimal

import pytest

from skills_app.schemas.input_reading import InputReader
from skills_app.schemas.inputs import InputSchema
from tests.harness import unique
from tests.harness.clients import expect, id_of, object_schema, writing
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.workflows import reader, writer

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
LINE = object_schema(["sku"], sku=STRING, count=INTEGER, note={"type": ["string", "null"]}, **{"@type": STRING})
ORDER = object_schema(
    ["q"],
    q=STRING,
    limit=INTEGER | {"maximum": 50},
    price={"type": "number"},
    urgent={"type": "boolean"},
    level={"enum": [1, 2]},
    ids={"type": "array", "items": INTEGER},
    either={"anyOf": [INTEGER, STRING]},
    anything={},
    until={"anyOf": [INTEGER, {"type": "null"}]},
    legacy=STRING | {"nullable": True},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    gift={"anyOf": [{"$ref": "#/$defs/line"}, {"type": "null"}]},
    labels={"type": "object", "additionalProperties": STRING},
    **{"page[size]": INTEGER, "$top": INTEGER},
) | {"$defs": {"line": LINE}}


def read(given, schema=ORDER, *, parses_text=True):
    return InputReader(InputSchema(schema)).read(given, 8, parses_text=parses_text)


def said(result):
    return result["content"][0]["text"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"limit": None, "level": None, "top": None}, {}),
        ({"limit": None, "until": None, "anything": None}, {"until": None, "anything": None}),
        ({"lines": [{"sku": "a", "count": None, "note": None}]}, {"lines": [{"sku": "a", "note": None}]}),
        ({"gift": {"sku": "a", "count": None}}, {"gift": {"sku": "a"}}),
        ({"ids": "[1, 2]", "limit": " 5", "urgent": "false"}, {"ids": [1, 2], "limit": 5, "urgent": False}),
        ({"ids": ["1"], "level": "2", "until": "null"}, {"ids": [1], "level": 2, "until": None}),
        ({"price": "0.12345678901234567890123"}, {"price": Decimal("0.12345678901234567890123")}),
        ({"limit": "1", "either": "5", "anything": "[1]"}, {"limit": 1, "either": "5", "anything": "[1]"}),
        ({"gift": '{"sku": "7", "count": "2", "type": "x"}'}, {"gift": {"sku": "7", "count": 2, "@type": "x"}}),
        ({"page_size": 1, "$top": 2, "labels": {"top": "a"}}, {"page[size]": 1, "$top": 2, "labels": {"top": "a"}}),
    ],
)
def test_an_input_is_read_as_it_was_meant(given, meant):
    assert read({"q": "1"} | given) == ({"q": "1"} | meant, True)


@pytest.mark.parametrize(
    "given",
    [
        *({name: None} for name in ("q", "legacy", "unknown")),
        {"ids": [None]},
        {"labels": {"a": None}},
        {"lines": [{"sku": None}]},
        *({"limit": text} for text in ("", "007", "five", "true", "null", '"5"', "NaN", "1e999")),
        {"urgent": "True"},
        {"ids": "1,2"},
        {"ids": "[" * 9 + "]" * 9},
        {"gift": '{"sku": "a", "sku": "b"}'},
        {"gift": '{"sku": "\\u0000"}'},
    ],
    ids=str,
)
def test_what_could_mean_something_else_stays_invalid(given):
    assert read({"q": "a"} | given) == ({"q": "a"} | given, False)


def test_null_stays_where_any_part_of_a_combined_schema_takes_it():
    parts = [object_schema(a={"type": ["integer", "null"]}, b=INTEGER), object_schema(b={"minimum": 1})]
    assert read({"a": None, "b": None}, {"allOf": parts, "unevaluatedProperties": False}) == ({"a": None}, True)
    forms = [object_schema(["k"], k={"const": 1}, a=INTEGER), object_schema(["k"], k={"const": 2}, a={"type": "null"})]
    assert read({"k": "2", "a": None}, {"oneOf": forms}) == ({"k": 2, "a": None}, True)


def test_the_upstream_the_rules_and_the_record_get_the_input_as_the_skill_declares_it(server, upstream):
    route, agent = upstream.route(), server.agent
    name = server.publish(input_schema=ORDER, execution=writing(route.url))
    server.rule(name, when='"$top" in input && input["$top"] > 9')
    meant = {"q": "a", "$top": 3, "ids": [1, 2]}
    by_rest = id_of(expect(agent.call(name, {"q": "a", "top": 3, "ids": [1, 2], "limit": None}), 200))
    by_mcp = call_id_in(call_tool(agent, name, {"q": "a", "top": "3", "ids": "[1, 2]"}))
    call_tool(
        agent,
        "skillward_call",
        {"name": name, "arguments": '{"q": "a", "$top": 3, "ids": "[1,2]"}'},
        query="?mode=search",
    )
    assert [heard.json for heard in route.heard] == [meant] * 3
    assert [server.security.get(f"/calls/{each}")["input"] for each in (by_rest, by_mcp)] == [meant] * 2

    assert "POLICY_DENIED" in said(call_tool(agent, name, {"q": "a", "top": "10"}))
    expect(agent.call(name, {"q": "a", "limit": "5"}), 400, "VALIDATION_FAILED")
    assert "500 is greater than 50" in said(call_tool(agent, name, {"q": "a", "limit": "500"}))
    assert "page[size] is page_size" in said(call_tool(agent, name, {"q": "a", "page_size": "many"}))
    twice = expect(agent.call(name, {"q": "a", "top": 1, "$top": 10}), 400, "VALIDATION_FAILED")
    assert twice["error_message"] == "$top: is given twice, also as top"
    assert len(route.heard) == 3
    found = call_tool(agent, "skillward_find", {"query": name, "limit": "1"}, query="?mode=search")["structuredContent"]
    assert [("top" in skill["input_schema"]["properties"]) for skill in found["skills"]] == [True]


def test_a_retry_may_spell_its_input_differently_even_after_the_skill_is_switched_off(server, upstream):
    route, agent, key = upstream.route(), server.agent, unique("key")
    name = server.publish(input_schema=ORDER, execution=writing(route.url))
    first = id_of(expect(agent.call(name, {"q": "a", "top": 3, "limit": None}, key=key), 200))
    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False})
    for given in ({"q": "a", "top": 3, "limit": None}, {"q": "a", "$top": 3}):
        assert id_of(expect(agent.call(name, given, key=key), 200)) == first
    assert call_id_in(call_tool(agent, name, {"q": "a", "top": "3"}, meta={"idempotency-key": key})) == first
    expect(agent.call(name, {"q": "a", "top": 4}, key=key), 422, "IDEMPOTENCY_MISMATCH")

    server.owner.do("PATCH", f"/skills/{name}", {"enabled": True})
    server.rule(name, "require_approval")
    (held,) = {call_id_in(call_tool(agent, name, {"q": "a"} | given)) for given in ({"top": "3"}, {"$top": 3})}
    expect(agent.cancel(held), 200)
    assert len(route.heard) == 1


def test_a_null_from_an_earlier_step_never_takes_a_filter_out_of_a_write(server, upstream):
    finding = reader(server, upstream, {"owner": None})
    deleting = writer(server, upstream, input_schema=object_schema(owner=STRING))
    steps = [finding.step("found"), deleting.step(owner="{{$.found.owner}}")]
    name = server.publish(execution={"method": "workflow", "steps": steps})
    assert "null is not a string" in expect(server.agent.call(name), 502, "OUTPUT_INVALID")["error_message"]
    assert deleting.heard == []

"""The schemas in tool lists, against what clients and model vendors are known to refuse."""

import json
import re

import jsonschema
import jsonschema_rs
import pytest

from skills_app.schemas.dialects import CURRENT_DIALECT, in_current_dialect, is_common_pattern
from skills_app.schemas.exporting import listed_input, listed_output
from skills_app.schemas.input_names import listed_names
from skills_app.schemas.input_reading import InputReader
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.schema import subschemas
from tests.harness.clients import object_schema
from tests.harness.tooling import DATA, STATELESS, rpc

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
ODD_NAMES = [
    "page[size]",
    "$top",
    "Top",
    "城市",
    "省份",
    "",
    "a b",
    "a/b",
    "x" * 65,
    "x" * 66,
    "Date<",
    "Date>",
    "año",
    "2nd?",
]
PAIR = {"type": "array", "items": [INTEGER, STRING], "additionalItems": False}
# Each has a schema, an input that fits it, and one that does not.
SCHEMAS = {
    "no properties": ({"type": "object"}, {"a": 1}, []),
    "arrays": (object_schema(a={"type": "array"}, b={"type": ["array", "null"], "items": True}), {"a": [1]}, {"a": 1}),
    "booleans": (object_schema(a=True, b=False, c={"anyOf": [True]}), {"a": 1, "c": 1}, {"b": 1}),
    "a draft 7 tuple": ({"$schema": DRAFT_7, "properties": {"a": PAIR}}, {"a": [1, "x"]}, {"a": [1, "x", 2]}),
    "a closed tuple": (object_schema(a={"prefixItems": [INTEGER], "items": False}), {"a": [1]}, {"a": [1, 2]}),
    "a reference into a tuple": (
        {"$schema": DRAFT_7, "properties": {"a": PAIR, "b": {"$ref": "#/properties/a/items/1", "type": "null"}}},
        {"b": "x"},
        {"b": 1},
    ),
    "draft 4 limits": (
        {"$schema": DRAFT_4, "id": "a", "properties": {"id": {"minimum": 0, "exclusiveMinimum": True}}},
        {"id": 1},
        {"id": 0},
    ),
    "a root reference": (
        {"$schema": DRAFT_7, "$ref": "#/definitions/a%20b", "definitions": {"a b": object_schema(["a"], a=INTEGER)}},
        {"a": 1},
        {},
    ),
    "alternatives": ({"oneOf": [object_schema(["a"], a=INTEGER), {"required": ["b"]}]}, {"b": 1}, {"a": "x"}),
    "dependencies": (
        {"$schema": DRAFT_7, "properties": {"a": {}}, "dependencies": {"a": ["b"], "b": object_schema(c=INTEGER)}},
        {"a": 1, "b": 1, "c": 1},
        {"a": 1},
    ),
    "a rare pattern": (object_schema(a=STRING | {"pattern": r"^\p{L}+$"}), {"a": "é"}, {"a": 1}),
    "an undescribed input": (object_schema(["a"]), {"a": 1}, {}),
}


def assert_every_client_takes(schema):
    for validator in (jsonschema.Draft7Validator, jsonschema.Draft202012Validator):
        validator.check_schema(schema)
    assert (schema["type"], type(schema["properties"])) == ("object", dict)
    assert not {"oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref"} & set(schema)
    assert set(schema.get("required", ())) <= set(schema["properties"])
    assert schema.get("$schema", CURRENT_DIALECT) == CURRENT_DIALECT
    for _, node in subschemas(schema):
        for name, part in node.get("properties", {}).items():
            assert re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name)
            assert isinstance(part, dict)
        assert "array" not in node.get("type", ()) or isinstance(node["items"], dict)
        assert node.get("$ref", "#") in ("#", *(f"#/$defs/{name}" for name in schema.get("$defs", ())))


@pytest.mark.parametrize(("schema", "good", "bad"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_listed_schema_is_one_that_every_client_takes_and_still_describes_the_input(schema, good, bad):
    before, listed = json.dumps(schema), listed_input(schema)
    assert_every_client_takes(listed)
    for accepts in (InputSchema(schema).accepts, jsonschema.Draft202012Validator(listed).is_valid):
        assert (accepts(good), accepts(bad)) == (True, False)
    assert json.dumps(schema) == before


def test_every_odd_name_gets_its_own_listed_name_which_leads_back_to_it():
    parts = {name: {"const": name} for name in ODD_NAMES}
    schema = object_schema(ODD_NAMES, **parts, again={"$ref": "#/properties/$top"}, parent={"$ref": "#"})
    listed = listed_input(schema)
    assert_every_client_takes(listed)
    given = {name: part["const"] for name, part in listed["properties"].items() if "const" in part}
    assert {"page_size", "Top", "Date_lt", "Date_gt", "ano", "input_2nd"} < set(given)
    assert all(re.fullmatch(r"[a-zA-Z]\w*", name) for name in given)
    assert jsonschema.Draft202012Validator(listed).is_valid(given | {"again": "$top", "parent": given})
    meant = dict(zip(ODD_NAMES, ODD_NAMES, strict=True))
    read = InputReader(InputSchema(schema)).read(given | {"parent": given}, 8, parses_text=False)
    assert read == (meant | {"parent": meant}, True)
    assert listed_names(object_schema(**dict(reversed(parts.items())))) == listed_names(schema)


def test_an_output_schema_is_listed_only_if_every_clients_validator_agrees_with_ours():
    plain = object_schema(a=STRING | {"pattern": r"^[a\-z]\.(?:\d+)$"})
    assert listed_output(plain | {"$schema": DRAFT_7, "$id": "https://example.com/a"}) == plain
    assert listed_output({"$schema": DRAFT_7, "properties": {"a": PAIR}}) is None
    assert listed_output(object_schema(a={"pattern": r"\_"})) is None
    assert not any(map(is_common_pattern, (r"\p{L}", r"a\-b", "(?i)a", r"a\Z", "(?P<a>b)", "(?<a>b)")))


def test_only_the_stateless_revision_keeps_conditions_at_the_root(server):
    agent, conditions = server.account("agent"), [{"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}]
    schema = object_schema(a=INTEGER, b={"type": "array"}, **{"$top": INTEGER}) | {"allOf": conditions}
    plain, current = (server.publish(input_schema=schema | more) for more in ({}, {"$schema": CURRENT_DIALECT}))
    for name in (plain, current):
        server.grant(name, agent)
    for revision in ("2025-11-25", STATELESS):
        tools = rpc(agent, "tools/list", revision=revision).json()["result"]["tools"]
        listed = {tool["name"]: tool["inputSchema"] for tool in tools}
        if revision == STATELESS:
            assert listed[current].pop("allOf") == conditions
        for each in listed.values():
            assert_every_client_takes(each)


@pytest.mark.slow
@pytest.mark.skipif(not (DATA / "json-schema-test-suite").exists(), reason="Set TEST_DATA to a folder with that suite.")
@pytest.mark.parametrize(("folder", "dialect"), [("draft7", DRAFT_7), ("draft2020-12", CURRENT_DIALECT)])
def test_a_rewritten_schema_judges_the_official_suites_values_as_before(folder, dialect):
    judged, wrong = 0, []
    for file in (DATA / "json-schema-test-suite/tests" / folder).glob("*.json"):
        for group in json.loads(file.read_text()):
            # Manifests cannot refer to other documents, and a nested id makes a reference relative to one.
            if isinstance(group["schema"], bool) or re.search(
                r'"\$id"|Ref"|"\$ref": "[^#]|localhost', json.dumps(group)
            ):
                continue
            schema = group["schema"] | {"$schema": dialect}
            assert_every_client_takes(listed_input(schema))
            validator = jsonschema_rs.Draft202012Validator(in_current_dialect(schema), offline=True)
            judged += len(group["tests"])
            if any(validator.is_valid(case["data"]) != case["valid"] for case in group["tests"]):
                wrong.append(group["description"])
    assert (wrong, judged > 800) == ([], True)

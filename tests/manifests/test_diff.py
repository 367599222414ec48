import pytest

from tests.harness.clients import expect, manifest, object_schema, reading

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
URL = "https://one.example/x"


def diff(server, old, new):
    name = server.author.do("POST", "/skills", manifest(**old))["name"]
    server.author.do("POST", "/skills", manifest(name, version="1.1.0", **new))
    return server.owner.get(f"/skills/{name}/versions/1.1.0/diff", against="1.0.0")


def by_reference(field):
    return object_schema(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": field}}


@pytest.mark.parametrize(
    ("side", "old", "new", "kind", "words"),
    [
        ("input", object_schema(a=TEXT), object_schema("a", a=TEXT), "breaking", '"a" is now required'),
        ("input", object_schema("a", a=TEXT), object_schema(a=TEXT), "other", '"a" is now optional'),
        ("input", object_schema(), object_schema("a", a=TEXT), "breaking", "new and required"),
        ("input", object_schema(), object_schema(a=TEXT), "other", "new and optional"),
        ("input", object_schema(a=NUMBER), object_schema(a={"type": "integer"}), "breaking", "is now an integer"),
        ("input", object_schema(a={"type": "integer"}), object_schema(a=NUMBER), "other", "is now a number"),
        (
            "input",
            object_schema(a={"enum": [0, 1]}),
            object_schema(a={"enum": [False, True]}),
            "breaking",
            "false, true",
        ),
        ("input", object_schema(a={"default": 0}), object_schema(a={"default": False}), "other", "the default false"),
        ("input", object_schema(a={"enum": [1, 2]}), object_schema(a={"enum": [1]}), "breaking", "is now one of: 1."),
        (
            "input",
            object_schema(a=TEXT),
            object_schema(a=TEXT | {"minLength": 1}),
            "breaking",
            "(at least 1 character)",
        ),
        ("input", object_schema() | {"additionalProperties": True}, object_schema(), "breaking", "unlisted fields"),
        ("input", object_schema(a=TEXT, b=TEXT), object_schema(a=TEXT), "breaking", "no longer accepted"),
        ("input", by_reference(TEXT), by_reference(TEXT | {"maxLength": 3}), "breaking", "at most 3 characters"),
        ("input", object_schema(a=TEXT), by_reference(TEXT), "other", "break no caller"),
        (
            "input",
            object_schema(a=object_schema(b=TEXT)),
            object_schema(a=object_schema("b", b=TEXT)),
            "breaking",
            '"a.b" is now required',
        ),
        (
            "input",
            object_schema(a=TEXT | {"x-sensitive": True}),
            object_schema(a=TEXT),
            "privilege",
            "no longer masked",
        ),
        ("output", object_schema("a", a=TEXT), object_schema(a=TEXT), "breaking", "may be absent"),
        ("output", object_schema("a", a=TEXT), object_schema(), "breaking", "is gone"),
        (
            "output",
            object_schema(a=TEXT),
            object_schema(a={"type": ["string", "null"]}),
            "breaking",
            "a string or null",
        ),
        ("output", object_schema(a={"enum": [1]}), object_schema(a={"enum": [1, 2]}), "breaking", "one of: 1, 2"),
        ("output", object_schema(), object_schema(a=TEXT), "other", "is new"),
    ],
)
def test_a_narrower_input_or_a_wider_output_is_breaking(server, side, old, new, kind, words):
    found = diff(server, {f"{side}_schema": old}, {f"{side}_schema": new})
    assert (found["breaking"], found["changes"][0]["kind"]) == (kind == "breaking", kind)
    assert words in found["changes"][0]["message"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({}, {"endpoint": "https://two.example/x"}, "new destination: https://two.example"),
        ({}, {"auth": {"type": "bearer_token", "token_source": "env:PAYROLL"}}, "credential: PAYROLL"),
        ({}, {"side_effects": ["reads_external_api", "sends_email"]}, "new side effect: sends_email"),
        ({"side_effects": ["reads_external_api", "sends_email"]}, {}, "claims to be read-only"),
        ({}, {"idempotent": True}, "claims to be idempotent"),
    ],
)
def test_reaching_or_claiming_more_is_a_privilege(server, old, new, words):
    first = diff(server, {"execution": reading(URL) | old}, {"execution": reading(URL) | new})["changes"][0]
    assert (first["kind"], words in first["message"]) == ("privilege", True), first


def test_a_number_that_becomes_a_boolean_is_a_change(server):
    old, new = (
        {
            "execution": reading(URL, request={"query": {"all": {"value": value}}}),
            "examples": [{"input": {}, "output": value}],
        }
        for value in (1, True)
    )
    assert [change["path"] for change in diff(server, old, new)["changes"]] == ["/execution/request", "/examples"]


def test_changes_come_worst_first(server):
    old = {"tags": ["money"], "security_requirements": [{"user_consent": "location"}, {"data_retention": "1d"}]}
    new = {
        "title": "New",
        "security_requirements": [{"data_retention": "2d"}],
        "input_schema": object_schema("a", a=TEXT),
    }
    assert [(change["kind"], change["path"]) for change in diff(server, old, new)["changes"]] == [
        ("breaking", "/input_schema"),
        ("breaking", "/input_schema/a"),
        *[("privilege", "/security_requirements")] * 2,
        ("privilege", "/tags"),
        ("other", "/title"),
    ]


@pytest.mark.both_modes
def test_recent_inputs_are_tried_on_the_new_schema_and_callers_are_named(server):
    secret = TEXT | {"x-sensitive": True}
    schema = object_schema(city=TEXT, pin=secret, card=secret | {"pattern": "^[0-9]+$"})
    name = server.publish(input_schema=schema)
    dependent = server.publish(dependencies=[{"name": name, "version": "^1"}])
    for given in ({"city": "Oslo"}, {"city": "Ouagadougou"}, {"pin": "1234"}, {"card": "4111"}, {"city": 1}):
        server.agent.call(name, given)
    schema["properties"] |= {"city": TEXT | {"maxLength": 5}, "pin": secret | {"minLength": 6}}
    server.author.do("POST", "/skills", manifest(name, version="2.0.0", input_schema=schema))
    found = server.owner.get(f"/skills/{name}/versions/2.0.0/diff")
    assert found["replay"].pop("message").startswith("1 of the last 4 calls would be refused.")
    assert found["replay"] == {"calls": 4, "refused": 1, "masked": 1, "erased": 0}
    assert (found["against"], found["agents"]) == ("1.0.0", {server.agent.name: 5})
    assert found["dependents"] == [{"name": dependent, "version": "1.0.0", "range": "^1"}]


def test_inputs_that_are_not_kept_are_counted_apart(server):
    name = server.publish(security_requirements=[{"data_retention": "0d"}])
    assert server.owner.get(f"/skills/{name}/versions/1.0.0/diff")["against"] is None
    expect(server.agent.call(name), 200)
    server.author.do("POST", "/skills", manifest(name, version="2.0.0", input_schema=object_schema("a", a=TEXT)))
    replay = server.owner.get(f"/skills/{name}/versions/2.0.0/diff")["replay"]
    assert (replay["calls"], replay["refused"], replay["erased"]) == (1, 0, 1)

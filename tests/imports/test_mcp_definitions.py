"""Tool definitions as servers give them, and the versions that follow when a definition changes."""

import pytest

from skills_app.imports.revisions import revised
from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.openapi import document, import_document, manifest_of, operation, parameter
from tests.harness.tooling import Scripted, import_tools, release_import, text, tool

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def of_number(**keywords):
    return NUMBER | {"properties": {"n": {"type": "integer", **keywords}}}


def test_a_tool_is_imported_with_its_inputs_checked_or_skipped_with_the_reason(server, upstream):
    icons = [{"src": "data:image/png;base64,aGk=", "sizes": ["48x48"]}]
    usable = {
        "draft_7": {"inputSchema": NUMBER | {"$schema": DRAFT_7, "additionalProperties": False}},
        "ref_root": {"inputSchema": {"$ref": "#/$defs/In", "$defs": {"In": NUMBER}}},
        "old_ref_root": {"inputSchema": {"$schema": DRAFT_7, "$ref": "#/definitions/I", "definitions": {"I": NUMBER}}},
        "no_type": {"inputSchema": {"properties": NUMBER["properties"]}},
        "decorated": {"icons": icons, "_meta": {"a": 1}, "annotations": {"title": "Do", "readOnlyHint": None, "x": 1}},
        "nulls": {"description": None, "title": None, "annotations": None, "outputSchema": None},
        "null_keywords": {"inputSchema": of_number(description=None, enum=None) | {"additionalProperties": None}},
        "unnamed_draft_4": {"inputSchema": of_number(minimum=0, exclusiveMinimum=True)},
        "unnamed_tuple": {"inputSchema": {"properties": {"n": {"type": "integer"}, "pair": {"items": [{}, {}]}}}},
        "unknown_draft": {"inputSchema": NUMBER | {"$schema": "https://schemas.example/own"}},
        "bad_output": {"outputSchema": {"type": "record"}},
        "outside_output": {"outputSchema": {"$ref": "https://schemas.example/out"}},
        "dangling_output": {"outputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/Gone"}}}},
        "text_output": {"outputSchema": "object"},
    }
    too_deep = {}
    for _ in range(40):
        too_deep = {"properties": {"a": too_deep}}
    unusable = {
        "dangling": ({"inputSchema": {"properties": {"a": {"$ref": "#/$defs/Gone"}}}}, "Gone"),
        "outside": ({"inputSchema": {"$ref": "https://schemas.example/in"}}, "leaves the document"),
        "array": ({"inputSchema": {"type": "array"}}, "must be an object"),
        "text": ({"inputSchema": "{}"}, "not an object"),
        "task": ({"execution": {"taskSupport": "required"}}, "only as an MCP task"),
        "too_deep": ({"inputSchema": too_deep}, "64"),
    }
    tools = [tool(name, **{"inputSchema": NUMBER} | fields) for name, fields in usable.items()]
    tools += [tool(name, **fields) for name, (fields, _) in unusable.items()]
    scripted = Scripted(*tools, result={"content": [text("done")]})
    given = {"kind": "mcp", "url": upstream.route(scripted).url, "prefix": unique("tools")}
    batch = server.admin.do("POST", "/imports", given)
    reasons = {each["source"]: each["reason"] for each in batch["skipped"]}
    assert {name: unusable[name][1] in reason for name, reason in reasons.items()} == dict.fromkeys(unusable, True)
    release_import(server, batch)
    for each in batch["imported"]:
        assert expect(server.agent.call(each["name"], {"n": 1}), 200)["data"] == "done"
        expect(server.agent.call(each["name"], {"n": "one"}), 400, "VALIDATION_FAILED")
        assert ("output schema cannot be used" in str(each["notes"])) == each["source"].endswith("_output")
    assert [each["source"] for each in batch["imported"]] == list(usable)


@pytest.mark.parametrize("released", [False, True])
def test_the_number_agrees_with_the_diff_after_an_author_has_fixed_an_argument(server, upstream, released):
    prefix, url = unique("api"), upstream.route().url
    parameters = [parameter("q"), parameter("team", required=True)]
    described = document({"/": {"get": operation("find", parameters=parameters)}})
    release_import(server, import_document(server, described, url, prefix))
    edited = manifest_of(server, name := f"{prefix}_find") | {"version": "2.0.0"}
    del edited["contract"]["input_schema"]["properties"]["team"], edited["contract"]["input_schema"]["required"]
    edited["execution"].setdefault("request", {}).setdefault("query", {})["team"] = {"value": "ours"}
    server.author.do("POST", "/skills", edited)
    if released:
        server.force(name, "2.0.0", traffic_ratio=1)

    def import_again(added):
        parameters.append(added)
        version = import_document(server, described, url, prefix)["imported"][0]["version"]
        diff = server.owner.get(f"/skills/{name}/versions/{version}/diff", against="2.0.0")
        return version, diff["breaking"], manifest_of(server, name, version)["contract"]["input_schema"]

    parameters[1]["description"] = "New words."
    assert import_again(parameter("limit"))[:2] == ("2.1.0", False)
    version, breaks, schema = import_again(parameter("since", required=True))
    assert (version, breaks) == ("3.0.0", True)
    assert (set(schema["properties"]), schema["required"]) == ({"q", "limit", "since"}, ["since"])


def test_a_revision_keeps_what_the_author_chose_and_brings_back_an_input_that_becomes_required():
    def made(inputs, required=(), **sections):
        schema = {"properties": {name: {} for name in inputs}, **({"required": list(required)} if required else {})}
        plain = {"tags": [], "security_requirements": [], "execution": {"method": "http_get"}}
        return plain | {"contract": {"input_schema": schema}} | sections

    proposed, template = {"error_when": "response.body.ok == false"}, {"success_template": {"data": 1}}
    assert revised(made("a"), made("ab"), made("ab", "b")) == made("ab", "b")
    assert revised(made("a", response=proposed), made("a", response=proposed), made("a")) == made("a")
    with_both = revised(made("a", response=template), made("a"), made("a", response=proposed))
    assert with_both["response"] == template | proposed
    own = made("a", response={"error_when": "false"})
    assert revised(own, made("a"), made("a", response=proposed)) == own


@pytest.mark.slow
def test_a_drift_draft_keeps_the_timeout_and_the_authors_edits_and_is_renumbered_as_it_changes(own_server, upstream):
    def offer(*inputs, required=()):
        properties = {name: {"type": "string", "description": "Some text."} for name in inputs}
        schema = {"type": "object", "properties": properties, "required": ["team", *required]}
        scripted.pages[None] = {"tools": [tool("find", inputSchema=schema)]}

    def until_versions_are(*numbers):
        def listed(name):
            return sorted(each["version"] for each in server.owner.get(f"/skills/{name}")["versions"])

        eventually(lambda: (listed("t_find"), listed("own")) == (["1.0.0", "2.0.0", *numbers], ["2.0.0", *numbers]))

    server, route = own_server(DRIFT_SECONDS=1), upstream.route(scripted := Scripted())
    server.allow(upstream.origin)
    offer("q", "team")
    import_tools(server, route.url, prefix="t", timeout=90)
    edited = manifest_of(server, "t_find") | {"version": "2.0.0"}
    del edited["contract"]["input_schema"]["properties"]["team"], edited["contract"]["input_schema"]["required"]
    edited["execution"]["request"] = {"body": {"team": {"value": "ours"}}}
    server.admin.do("POST", "/skills", edited)
    server.force("t_find", "2.0.0", traffic_ratio=1)
    by_hand = {key: value for key, value in edited["execution"].items() if key != "tool_digest"}
    server.publish("own", version="2.0.0", input_schema=edited["contract"]["input_schema"], execution=by_hand)
    begun = scripted.count("tools/list")
    eventually(lambda: scripted.count("tools/list") >= begun + 3)

    offer("q", "team", "limit", required=["limit"])
    until_versions_are("3.0.0")
    offer("q", "team", "limit")
    until_versions_are("2.1.0")
    for name in ("t_find", "own"):
        draft = manifest_of(server, name, "2.1.0")
        assert set(draft["contract"]["input_schema"]["properties"]) == {"q", "limit"}
        assert draft["execution"]["timeout_ms"] == 90_000
        assert server.owner.get(f"/skills/{name}/versions/2.1.0/diff")["breaking"] is False
    assert "Traceback" not in server.deployment.logs()


def test_a_rule_sees_a_default_that_is_left_to_the_server(server, upstream):
    scripted = Scripted(tool("send", inputSchema=of_number(default=1) | {"required": []}))
    name = f"{import_tools(server, upstream.route(scripted).url)}_send"
    server.rule(name, "deny", when="has(input.n) && input.n == 1")
    expect(server.agent.call(name, {}), 403, "POLICY_DENIED")
    expect(server.agent.call(name, {"n": 2}), 200)

"""No request, however wrong, gets a 500. The server fixture also fails a test that leaves a traceback in the log."""

import json
import re

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness.clients import expect

NASTY_TEXT = ["", "\0", "\ud800", "x" * 5000, "nan", "😀/../", "-1", "9" * 30, "0001-01-01T00:00:00+14:00"]
NASTY_VALUES = [*NASTY_TEXT, None, True, -1, 1.5, 10**400, [], [None], [[]], ["\0"], {}, {"a": {"": None}}]
VALUES = st.recursive(st.sampled_from(NASTY_VALUES), lambda inner: st.lists(inner, max_size=2), max_leaves=3)


@pytest.fixture(scope="module")
def skill(shared_server):
    return shared_server.publish()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b"{'a': 1}", "line 1"),
        (b'{"a": "cut', "string starting at line 1, column 7"),
        ('{"a": "北京"}'.encode("gbk"), "UTF-8"),
        (b'{"a": NaN}', "finite"),
        (b'{"a": 1e999}', "finite"),
        (b'{"a": ' + b"9" * 5000 + b"}", "digits"),
        (b'{"a": 1, "a": 2}', "repeated"),
        (b'{"a": "\\u0000"}', "NUL"),
        (b'{"a": "\\ud800"}', "surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.both_modes
def test_a_body_that_is_not_plain_json_is_refused_with_its_cause(server, skill, body, words):
    assert words in expect(server.agent.call(skill, data=body), 400, "BAD_REQUEST")["error_message"]
    refusal = expect(server.admin.api("POST", "/accounts", data=body or b" "), 400, "BAD_REQUEST")
    assert words in refusal["error_message"]


@pytest.mark.parametrize(
    "headers", [{"X-Skill-Context-ID": None}, {"X-Skill-Context-ID": "x" * 201}, {"X-User-ID": b"\xff\xfe"}]
)
def test_a_missing_or_unusable_header_is_named(server, skill, headers):
    refusal = expect(server.agent.call(skill, headers=headers), 400, "BAD_REQUEST")
    assert next(iter(headers)) in refusal["error_message"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/skills/a/b/c", 404),
        ("POST", "/skills/%00%ff/%00", 400),
        ("GET", "/skills/%00%ff/%00", 404),
        ("PUT", "/skills/a", 405),
        ("GET", "/skills?limit=0", 400),
        ("GET", "/calls/1?wait=x", 400),
        ("GET", "/calls/%00", 404),
        ("GET", "/api/v1/skills/", 404),
        ("POST", "/api/v1/nothing", 404),
        ("PUT", "/api/v1/skills", 405),
        ("GET", "/api/v1/skills/%00", 400),
        ("GET", "/api/v1/calls?user=%00", 400),
        ("GET", "/api/v1/calls?since=yesterday", 400),
        ("GET", "/api/v1/calls?cursor=x", 400),
        ("GET", "/api/v1/events?limit=1001", 400),
        ("GET", "/api/v1/destinations/" + "9" * 30, 404),
    ],
)
@pytest.mark.both_modes
def test_a_wrong_route_or_query_gets_the_envelope(server, method, path, status):
    assert expect(server.admin.request(method, path), status)["suggestion"]


def test_wrong_pages_files_hosts_and_uploads_are_refused(server):
    for path in ("/nothing", "/static/nothing.css", "/static/%2e%2e/settings.py", "/static", "/static/" + "x" * 5000):
        assert server.admin.request("GET", path).status_code == 404
    other_host = server.admin.request("GET", "/admin/login/", headers={"Host": "elsewhere.example"})
    assert "SKILLWARD_ALLOWED_HOSTS" in expect(other_host, 400, "BAD_REQUEST")["suggestion"]
    for content_type in ("multipart/form-data", "multipart/form-data; boundary=x"):
        expect(server.admin.api("POST", "/skills", data=b"--x\r\n", headers={"Content-Type": content_type}), 400)
    expect(server.admin.api("POST", "/skills", files={"manifest": b"a"}), 400, "VALIDATION_FAILED")


def test_a_misspelt_field_is_refused_with_the_nearest_one(server):
    refusal = server.admin.api("PATCH", f"/skills/{server.publish()}", {"enabeld": False})
    assert "did you mean enabled" in expect(refusal, 400, "VALIDATION_FAILED")["error_message"]


def test_one_document_describes_both_sides_and_real_replies_fit_it(server):
    document = server.agent.request("GET", "/api/schema", headers={"Authorization": None}).json()
    assert {"/skills/{name}", "/calls/{id}", "/api/v1/skills", "/api/v1/events"} <= set(document["paths"])
    name = server.publish()
    for schema, response in (
        ("Reply", server.agent.call(name)),
        ("Reply", server.agent.call(name, [])),
        ("Contract", server.agent.request("GET", f"/skills/{name}")),
        ("Outcome", server.agent.api("GET", "/skills")),
        ("Version", server.admin.api("GET", f"/skills/{name}/versions/1.0.0")),
    ):
        described = {"$ref": f"#/components/schemas/{schema}", "components": document["components"]}
        assert list(jsonschema_rs.iter_errors(described, response.json())) == []


@pytest.mark.scaled
def test_no_value_in_any_documented_field_gives_a_500(server):
    """On PostgreSQL, which refuses more values than SQLite does. `make fuzz` covers the embedded mode."""
    document, name = server.admin.request("GET", "/api/schema").json(), server.publish()
    account, destination = server.account("author").name, server.allow("https://fuzzed.example")["id"]
    server.admin.do("POST", "/groups", {"name": account})
    valid = {"name": "fuzzed", "roles": ["author"], "origin": "https://fuzzed.example", "account": account}
    valid |= {"status": "active", "enabled": True, "members": [], "access_token": "token", "value": "secret"}
    provider = {"origins": [valid["origin"]], "client_id": "fuzzed"}
    provider |= dict.fromkeys(("authorize_url", "token_url"), valid["origin"])
    server.admin.do("POST", "/providers", {"name": name, **provider})
    server.admin.do("POST", "/detectors", {"name": name, "pattern": "fuzzed"})
    server.admin.do("POST", "/toolsets", {"name": name, "skills": [name]})
    valid |= {"pattern": "fuzzed", "sample": "fuzzed"}
    for path, operations in document["paths"].items():
        subject = account if re.search("accounts|groups", path) else name
        url = path.format(name=subject, version="1.0.0", id=destination, job=1, provider=name, toolset=name, path="a")
        for method, operation in operations.items():
            query = [
                p["name"] for p in operation.get("parameters", ()) if p.get("in") == "query" and p["name"] != "wait"
            ]
            for params in ({field: text.encode(errors="surrogatepass")} for field in query for text in NASTY_TEXT):
                assert server.admin.request(method, url, params=params).status_code < 500, (url, params)
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            schema = document["components"]["schemas"].get(body.get("$ref", "").rpartition("/")[2], {})
            base = {field: value for field, value in valid.items() if field in schema.get("properties", ())}
            bodies = [base | {field: value} for field in schema.get("properties", ()) for value in NASTY_VALUES]
            for sent in [*bodies, None, [], "x"] if body else ():
                assert server.admin.request(method, url, data=json.dumps(sent)).status_code < 500, (url, sent)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
@pytest.mark.both_modes
def test_no_value_anywhere_in_a_manifest_gives_a_500(server, data):
    document = {
        **{"name": "fuzzed_manifest", "version": "1.0.0", "description": "x", "tags": ["a"]},
        "dependencies": [{"name": "other", "version": "^1"}],
        "security_requirements": [{"data_retention": "1d"}],
        "input_schema": {"required": ["a"], "properties": {"a": {"type": "string", "default": "x", "enum": ["x"]}}},
        "output_schema": {"type": "array", "items": {"$ref": "#"}, "minItems": 0},
        "examples": [{"input": {"a": "x"}, "output": []}],
        "execution": {"method": "http_get", "endpoint": "${URL}/{a}", "request": {"query": {"b": {"value": 1}}}},
        "response": {"success_template": {"data": "{{ .response.body }}"}},
    }
    holder = document
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 3))):
            break
        holder = holder[key]
    holder[key] = data.draw(VALUES)
    assert server.author.api("POST", "/skills", document).status_code in (200, 201, 400)

import json

import jsonschema
import pytest

from tests.conftest import MANIFESTS
from tests.harness import unique
from tests.harness.clients import expect, manifest
from tests.harness.commands import skillward
from tests.harness.upstream import UpstreamReply

SAVED = """\
name: {name}
version: 1.0.0
title: 空气质量
description: |
  查询一个城市的空气质量。
  Second line.
input_schema:
  type: object
  properties:
    since: {{type: string, format: date, default: 2026-01-05}}
    answer: {{enum: [yes, no, on]}}
"""
HEAD = "name: sample\nversion: 1.0.0\ndescription: A sample.\n"
INPUT = "input_schema: {type: object}\n"


def upload(account, content, **schemas):
    content = content.encode() if isinstance(content, str) else content
    return account.api("POST", "/skills", files={"yaml": ("sample.yaml", content), **schemas})


def test_four_keys_are_enough_to_register(server):
    document = manifest()
    first = expect(server.author.api("POST", "/skills", document), 201)
    assert (first["name"], first["version"], first["status"]) == (document["name"], "1.0.0", "dev")
    assert expect(server.author.api("POST", "/skills", document), 200)["digest"] == first["digest"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n# A comment.\n{text}\n\n".encode(),
        lambda text: text.replace("2026-01-05", '"2026-01-05"').encode(),
    ],
    ids=["bom", "crlf", "utf-16", "comments", "quoted date"],
)
def test_a_file_loads_alike_however_it_was_saved(server, saved):
    text = SAVED.format(name=unique("saved"))
    as_yaml = {"Content-Type": "application/yaml"}
    clean = expect(server.author.api("POST", "/skills", data=text.encode(), headers=as_yaml), 201)
    properties = clean["manifest"]["contract"]["input_schema"]["properties"]
    assert clean["manifest"]["title"] == "空气质量"
    assert (properties["since"]["default"], properties["answer"]["enum"]) == ("2026-01-05", ["yes", "no", "on"])
    assert expect(upload(server.author, saved(text)), 200)["digest"] == clean["digest"]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (HEAD.replace("1.0.0", "1.0") + INPUT, 2, "1.0.0"),
        (HEAD + INPUT + "description: Again.\n", 5, "repeated"),
        (HEAD + INPUT + "tgas: [a]\n", 5, "tags"),
        (HEAD + "input_schema: {type: object\n", 5, "YAML"),
        (HEAD.replace("name: ", "name:\u00a0") + INPUT, 1, "no-break"),
        (HEAD.replace("version: ", "version:\u3000") + INPUT, 2, "full-width spaces"),
        (HEAD.replace("name: ", "name：") + INPUT, 1, "full-width colon"),
        (f"```yaml\n{HEAD}{INPUT}```\n", 1, "Markdown"),
        (HEAD + "input_schema:\n  type: object\n  properties:\n    a: {type: text}\n", 7, "string"),
        (HEAD + "input_schema:\n  properties:\n    a: {pattern: '('}\n", 6, "regular expression"),
        (HEAD + "input_schema:\n  $ref: https://example.invalid/a.json\n", 5, "leaves the document"),
        (HEAD + "input_schema: {required: [a]}\nexamples:\n  - input: {}\n", 6, "required"),
        (HEAD + "input_schema: /etc/hostname\n", 4, "not uploaded"),
        (HEAD + INPUT + "execution:\n  method: http_get\n  endpoint: https://{host}/a\n", 7, "would set the host"),
        (HEAD.replace("sample", "空气", 1) + INPUT, 1, "title"),
        ((HEAD + "title: 空气质量\n" + INPUT).encode("gbk"), None, "UTF-8"),
    ],
)
def test_a_mistake_is_reported_with_its_file_line_and_fix(server, text, line, words):
    finding = expect(upload(server.author, text), 400, "MANIFEST_INVALID")["error"]["details"][0]
    assert (finding["severity"], finding["file"]) == ("error", "sample.yaml")
    assert line is None or finding["line"] == line
    assert words in f"{finding['message']} {finding['fix']}"


def test_a_secret_written_into_a_manifest_is_refused_and_not_repeated(server):
    auth = {"type": "bearer_token", "token_source": "sk-live-0123456789"}
    refused = server.author.api("POST", "/skills", manifest(execution={"method": "mock", "auth": auth}))
    assert "env:" in expect(refused, 400, "MANIFEST_INVALID")["suggestion"]
    assert "sk-live" not in refused.text


def test_a_manifest_past_a_limit_is_refused(server):
    aliases = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    for text in (HEAD + "#" * 2**20, "a: " + "[" * 5000 + "]" * 5000, "a0: &a0 x\n" + aliases):
        expect(upload(server.author, text), 413, "TOO_LARGE")


def test_registering_again_replaces_a_dev_version_and_never_a_released_one(server):
    name = unique("skill")
    first = server.author.do("POST", "/skills", manifest(name))
    second = expect(server.author.api("POST", "/skills", manifest(name, title="Second")), 201)
    assert second["digest"] != first["digest"]
    server.force(name)
    server.force(name, status="dev")
    expect(server.author.api("POST", "/skills", manifest(name, title="Third")), 409, "VERSION_EXISTS")
    expect(server.author.api("DELETE", f"/skills/{name}/versions/1.0.0"), 409, "RELEASE_BLOCKED")


@pytest.mark.both_modes
def test_a_name_belongs_to_whoever_registered_it_first_until_its_last_version_is_deleted(server):
    name, other = server.author.do("POST", "/skills", manifest())["name"], server.account("author")
    expect(other.api("POST", "/skills", manifest(name, version="2.0.0")), 403, "FORBIDDEN")
    expect(other.api("DELETE", f"/skills/{name}/versions/1.0.0"), 403, "FORBIDDEN")
    expect(server.author.api("DELETE", f"/skills/{name}/versions/1.0.0"), 204)
    expect(other.api("POST", "/skills", manifest(name)), 201)
    expect(server.author.call(f"{name}/1.0.0"), 404, "SKILL_NOT_FOUND")


def test_the_digest_covers_schema_files(server):
    text = HEAD.replace("sample", unique("skill"), 1) + "input_schema: ./in.json\n"
    digests = {
        expect(upload(server.author, text, input_schema=("in.json", json.dumps({"required": [field]}))), 201)["digest"]
        for field in "ab"
    }
    assert len(digests) == 2


def test_the_by_id_form_runs_against_an_upstream(server, upstream):
    route = upstream.route(UpstreamReply({"place": "杭州"}), UpstreamReply({"message": "运单号不存在"}, 404))
    server.allow(upstream.origin, PARCEL_URL=route.url, PARCEL_TOKEN="parcel-token")
    assert server.cli(server.author, "register", MANIFESTS / "by-id.yaml").returncode == 0
    assert server.force("parcel-status-v1")["manifest"]["title"] == "包裹状态查询"
    server.grant("parcel-status-v1")

    assert expect(server.agent.call("parcel-status-v1", {"number": "SF123456"}), 200)["data"] == {"place": "杭州"}
    heard = route.heard[0]
    assert (heard.method, heard.rest, heard.headers["Authorization"]) == ("POST", "/v2/track", "Bearer parcel-token")
    assert heard.json == {"number": "SF123456", "detail": "latest"}
    missing = expect(server.agent.call("parcel-status-v1", {"number": "SF000000"}), 404, "UPSTREAM_REJECTED")
    assert "运单号不存在" in missing["error_message"]


def test_the_flat_form_runs_as_a_mock_with_valid_output(server):
    assert server.cli(server.author, "register", MANIFESTS / "flat.skill.yaml").returncode == 0
    given = {"queue": "billing", "since": "2026-01-05"}
    token = server.consent("u1", "ticket_access", agent=server.author)["token"]
    data = expect(server.author.call("summarize_tickets/1.2.0", given, token=token), 200)["data"]
    schema = json.loads((MANIFESTS / "schemas/tickets_output.json").read_text())
    jsonschema.validate(data, schema, format_checker=jsonschema.FormatChecker())
    assert set(data) >= {"digest", "tickets", "made_at"}


def test_validate_needs_no_server_and_makes_no_home(tmp_path):
    (tmp_path / "bad.yaml").write_text(HEAD.replace("1.0.0", "1.0") + INPUT)
    assert skillward("validate", MANIFESTS, cwd=tmp_path).returncode == 0
    failed = skillward("validate", MANIFESTS, "bad.yaml", "gone.yaml", "--report", "report.json", cwd=tmp_path)
    assert failed.returncode == 1
    assert "bad.yaml:2: error:" in failed.stdout
    report = json.loads((tmp_path / "report.json").read_text())
    assert [entry["valid"] for entry in report["manifests"]] == [True, True, True, False, False]
    assert not (tmp_path / ".skillward").exists()


def test_strict_validation_fails_on_advice(tmp_path):
    (tmp_path / "a.yaml").write_text(HEAD + "input_schema: {properties: {a: {type: integer, default: x}}}\n")
    assert [skillward("validate", tmp_path, *flag).returncode for flag in ([], ["--strict"])] == [0, 1]

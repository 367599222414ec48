"""What commands print for programs with --json, and for people in tables."""

import json

import pytest

from governance.cli.tables import show_fields, show_table
from tests.cli.running import as_json, document_of, failure
from tests.harness import free_port, unique
from tests.harness.clients import manifest, reading
from tests.harness.commands import skillward
from tests.harness.upstream import UpstreamReply


def save(folder, document):
    (path := folder / f"{document['name']}.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    "command",
    [
        *("list", "show a", "calls", "review", "rollout a", "rollback a", "switch a off", "call a", "grant a b"),
        *("release a@1.0.0", "download a@1.0.0", "test a@1.0.0", "import stdio:a", "import-jobs 1", "policies export"),
    ],
)
def test_with_no_key_or_no_server_the_json_is_an_error(command):
    document_of(skillward(*command.split(), "--json"), 1, "UNAUTHENTICATED")
    env = {"SKILLWARD_KEY": "a key", "SKILLWARD_URL": f"http://127.0.0.1:{free_port()}"}
    result, plain = skillward(*command.split(), "--json", env=env), skillward(*command.split(), env=env)
    assert document_of(result, 1, "UNAVAILABLE")["error"]["retryable"]
    assert (plain.returncode, plain.stdout, plain.stderr) == (1, "", result.stderr)


@pytest.mark.parametrize("command", ["list --nonsense", "show", "nonsense", "register . --watch"])
def test_a_usage_error_is_json_too(command):
    document_of(skillward(*command.split(), "--json", env={"SKILLWARD_KEY": "a key"}), 2, "BAD_REQUEST")


def test_an_error_in_someone_elses_json_is_taken_for_no_server(upstream):
    url = upstream.route(UpstreamReply({"message": "Bad gateway"}, status=502)).url
    result = skillward("calls", "--json", env={"SKILLWARD_KEY": "a key", "SKILLWARD_URL": url})
    assert "something other than Skillward's error" in document_of(result, 1, "UNAVAILABLE")["error_message"]


def test_validate_keeps_its_report_when_it_fails(tmp_path):
    save(tmp_path, manifest("good"))
    assert document_of(skillward("validate", tmp_path, "--json"))["valid"] is True
    save(tmp_path, manifest("wrong", version="one"))
    document = document_of(skillward("validate", tmp_path, "--json"), 1, "MANIFEST_INVALID")
    assert [each["valid"] for each in document["manifests"]] == [True, False]
    registered = skillward("register", tmp_path, "--json", env={"SKILLWARD_KEY": "a key"})
    assert document_of(registered, 1, "MANIFEST_INVALID")["findings"][0]["file"].endswith("wrong.json")


def test_an_authors_commands_print_json(server, tmp_path):
    title = "查快递\x9b31m"
    path, released = save(tmp_path, manifest(name := unique("a"), title=title)), server.publish(unique("b"))
    assert as_json(server, server.author, "register", path)["results"][0]["outcome"] == "registered"
    save(tmp_path, manifest(released, description="Other content."))
    results = failure(server, server.author, "register", tmp_path, code="VERSION_EXISTS")["results"]
    assert {each["name"]: each["outcome"] for each in results} == {name: "unchanged", released: "refused"}

    downloaded = server.cli(server.author, "download", f"{name}@1.0.0", "--json")
    assert (document_of(downloaded)["title"], "查快递\\u009b" in downloaded.stdout) == (title, True)
    tested = as_json(server, server.author, "test", f"{name}@1.0.0")
    assert tested["counts"]["passed"] == len(tested["results"]) > 0
    missed = failure(server, server.author, "doctor", path, f"/skill/{name}/1.0.0", code="SKILL_NOT_FOUND")
    assert (missed["reaches"], [each["code"] for each in missed["problems"]]) == ("1.0.0", ["route"])
    assert as_json(server, server.security, "grant", released, server.author.name)["right"] == "call"
    assert as_json(server, server.author, "call", released)["status_code"] == 200
    assert failure(server, server.author, "call", released, "[]", code="VALIDATION_FAILED")["execution_metadata"]


def test_a_failed_test_keeps_its_results(server, upstream):
    name = server.publish(execution=reading(upstream.route(UpstreamReply(status=400)).url))
    document = failure(server, server.author, "test", f"{name}@1.0.0", code="EXECUTION_FAILED")
    assert document["counts"]["failed"] == sum(each["verdict"] == "failed" for each in document["results"]) > 0


def test_rules_that_are_exported_as_json_load_unchanged(server, tmp_path):
    rule, path = server.rule(server.publish()), tmp_path / "rules.json"
    (exported,) = (
        each for each in as_json(server, server.security, "policies", "export")["rules"] if each["name"] == rule
    )
    path.write_text(json.dumps({"rules": [exported]}))
    assert as_json(server, server.security, "policies", "load", path)["unchanged"] == [rule]
    path.write_text(json.dumps({"rules": [exported | {"effect": "nonsense"}]}))
    assert failure(server, server.security, "policies", "load", path, code="VALIDATION_FAILED")["error"]["details"]


def test_an_import_and_its_jobs_print_json(server, upstream, tmp_path):
    paths = {"/a": {"get": {"operationId": "a", "responses": {"200": {"description": "Fine."}}}}}
    api = {"openapi": "3.0.3", "info": {"title": "A", "version": "1"}, "servers": [{"url": upstream.origin}]}
    (path := tmp_path / "api.json").write_text(json.dumps(api | {"paths": paths}))
    imported = as_json(server, server.author, "import", path, "--prefix", prefix := unique("api"))
    assert [each["name"] for each in imported["imported"]] == [f"{prefix}_a"]
    jobs = as_json(server, server.author, "import-jobs", imported["id"])["results"]
    assert [(job["id"], job["state"]) for job in jobs] == [(imported["job"]["id"], "done")]


def test_a_table_aligns_chinese_and_escapes_control_codes(capsys):
    show_table(("title", "n"), [("查快递", 1), ("e\u0301", None), ("a\nb\x1b", 0)])
    assert capsys.readouterr().out.splitlines() == [
        "TITLE      N",
        "查快递     1",
        "e\u0301          -",
        "a b\\u001b  0",
    ]


def test_a_users_text_cannot_pass_for_another_field(capsys):
    show_fields({"Title": "Safe\nReviews: approved\u202e", "Empty": "", "Reviews": ["none"]})
    assert capsys.readouterr().out.splitlines() == [
        "Title:    Safe",
        "            Reviews: approved\\u202e",
        "Reviews:  none",
    ]

"""The names of imported skills, and what a later import keeps."""

import contextlib
import json
import sys

import pytest

from skills_app.imports.drafts import Draft
from skills_app.imports.names import name_drafts
from tests.harness import eventually, unique
from tests.harness.clients import Server, expect
from tests.harness.commands import SKILLWARD, source_at
from tests.harness.deployment import Deployment
from tests.harness.openapi import document, import_document, manifest_of, operation
from tests.harness.pages import visit
from tests.harness.tooling import Scripted, release_import, tool


def named(prefix, *sources):
    """Each source is a tool's name, or "METHOD /path operationId"."""
    drafts = [Draft(each.split()[-1], " ".join(each.split()[:2]), each.split()[-1]) for each in sources]
    name_drafts(drafts, prefix)
    return [draft.name for draft in drafts]


@pytest.mark.parametrize(
    ("prefix", "source", "name"),
    [
        ("git", "git_status", "git_status"),
        ("git_", "GitStatus", "git_status"),
        ("git", "git-status", "git_status"),
        ("git", "git", "git"),
        ("git", "github_status", "git_github_status"),
        ("my_git", "git_status", "my_git_status"),
        ("google-drive", "google_drive_search", "google-drive_search"),
        ("a", "listHTTPHooks", "a_list_http_hooks"),
        ("", "GET /tickets list_tickets_tickets_get", "list_tickets"),
        ("", "GET / read_root__get", "read_root"),
        ("", "PUT /v1/to-do/{item_id}/ edit_v1_to_do__item_id___put", "edit"),
        ("", "GET /工单 list_tickets_工单_get", "list_tickets"),
        ("", "GET /tickets tickets_get", "tickets_get"),
        ("", "GET /other list_tickets_get", "list_tickets_get"),
        ("", "GET /users UsersController_findAll", "users_find_all"),
        ("users", "GET /users UsersController_usersList", "users_list"),
        ("", "GET /users findAllUsingGET_1", "find_all"),
    ],
)
def test_a_name_has_no_doubled_or_generated_words(prefix, source, name):
    assert named(prefix, source) == [name]


def test_names_are_distinct_and_at_most_48_whatever_the_order():
    fits = "a" * 44
    sources = [fits, f"{fits}b", f"{fits}c", "getUser", "get_user", "GetUser", "status", "git_status", "查询", "删除"]
    sources += ["GET /a findUsingGET", "GET /b findUsingGET_1", "GET /c list_c_get", "GET /d list"]
    names = named("git", *sources)
    assert names == named("git", *sources[::-1])[::-1]
    assert (len(set(names)), max(map(len, names))) == (len(sources), 48)
    assert (names[0], names[4], names[6]) == (f"git_{fits}", "git_get_user", "git_status")
    assert names[-4:] == ["git_find_using_get", "git_find_using_get_1", "git_list_c_get", "git_list"]
    (one,), (other,) = named("p" * 63 + "a", "list"), named("p" * 63 + "b", "list")
    assert (one != other, len(one)) == (True, 48)


@pytest.mark.both_modes
def test_a_skill_keeps_its_name_when_another_would_now_be_chosen(server):
    prefix, url = unique("api"), "https://a.example"
    paths = {"/a": {"get": operation("read_a_get")}, "/x": {"get": operation("twin"), "put": operation("twin")}}
    described = document(paths)
    first = [each["name"] for each in import_document(server, described, url, prefix)["imported"]]
    assert first[0] == f"{prefix}_read"
    described["paths"] = {"/b": {"get": operation("read_b_get")}, "/c": {"get": operation("read")}} | paths
    paths["/x"] = dict(reversed(paths["/x"].items()))
    again = import_document(server, described, "https://moved.example", prefix)
    names = {each["name"]: each["version"] for each in again["imported"]}
    assert (again["skipped"], len(names), names[f"{prefix}_read_b_get"]) == ([], 5, "1.0.0")
    assert [manifest_of(server, name, names[name])["execution"]["method"] for name in first[1:]] == [
        "http_get",
        "http_put",
    ]
    assert manifest_of(server, first[0], names[first[0]])["execution"]["endpoint"] == "https://moved.example/a"


@pytest.mark.slow
def test_skills_that_the_last_release_imported_keep_their_names_on_an_import_and_in_drift(upstream, tmp_path):
    scripted = Scripted(tool("git_status"), tool("a" * 55), tool("b" * 70))
    described = document({"/tickets": {"get": operation("list_tickets_tickets_get")}})
    url = upstream.route(scripted).url
    sources = [{"kind": "mcp", "url": url}, {"kind": "openapi", "document": described, "base_url": url}]

    def import_all(**options):
        return [server.admin.do("POST", "/imports", source | {"prefix": "git", **options}) for source in sources]

    def names(batches, kind):
        return [each["name"] for batch in batches for each in batch[kind]]

    python = ["env", f"PYTHONPATH={source_at('890ccef', tmp_path)}", sys.executable]
    program = [*python, "-P", "-c", "from governance.cli import main; main()"]
    with contextlib.closing(Deployment(tmp_path, program=program, DRIFT_SECONDS=1)) as deployment:
        deployment.migrate()
        server = Server(deployment.start())
        server.allow(upstream.origin)
        old = names(batches := import_all(), "imported")
        assert (old[0], [len(name) for name in old[1:3]]) == ("git_git_status", [59, 64])
        assert old[3] == "git_list_tickets_tickets_get"
        release_import(server, batches[0])
        deployment.stop()

        deployment.program = SKILLWARD
        deployment.start()
        scripted.pages[None]["tools"].append(tool("git_log"))
        assert sorted(names(import_all(timeout=90), "imported")) == sorted([*old, "git_log"])
        scripted.pages[None]["tools"][0]["description"] = "New words."
        assert "git_git_status@1.2.0" in eventually(lambda: server.admin.get("/skills/git_git_status/rollout")["drift"])
        assert manifest_of(server, "git_git_status", "1.2.0")["execution"]["timeout_ms"] == 90_000


def timeouts(server, batch):
    return [manifest_of(server, e["name"], e["version"])["execution"]["timeout_ms"] for e in batch["imported"]]


@pytest.mark.slow
def test_a_timeout_is_set_for_either_kind_and_outlasts_the_next_import(server, upstream, tmp_path):
    scripted, described = Scripted(tool("a")), document({"/": {"get": operation("a")}})
    url, file = upstream.route(scripted).url, tmp_path / "api.json"
    file.write_text(json.dumps(described | {"servers": [{"url": url}]}))
    sources = {url: {"kind": "mcp", "url": url}, file: {"kind": "openapi", "document": described, "base_url": url}}
    for source, given in sources.items():
        given["prefix"] = prefix = unique("api")
        server.cli(server.admin, "import", source, "--prefix", prefix, "--timeout", "90.5")
        assert manifest_of(server, f"{prefix}_a")["execution"]["timeout_ms"] == 90_500
        assert len(server.admin.do("POST", "/imports", given)["unchanged"]) == 1
        changed = scripted.pages[None]["tools"][0] if source == url else described["paths"]["/"]["get"]
        changed["description"] = "New words."
        assert timeouts(server, server.admin.do("POST", "/imports", given)) == [90_500]
        assert timeouts(server, server.admin.do("POST", "/imports", given | {"timeout": 30})) == [30_000]
    for wrong in (0, 3601, "nan", "soon"):
        assert (
            "timeout" in expect(server.admin.api("POST", "/imports", given | {"timeout": wrong}), 400)["error_message"]
        )

    page = visit(server.admin).goto("/admin/skills_app/import/do/mcp/")
    page.fill(url=url, name_prefix=(prefix := unique("api")), timeout="45")
    page.press("Preview")
    page.press("Import")
    assert manifest_of(server, f"{prefix}_a")["execution"]["timeout_ms"] == 45_000

"""An import's page acts on the skills that a person chose, and on no others."""

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.openapi import document, import_document, manifest_of, operation, parameter
from tests.harness.pages import visit
from tests.harness.tooling import Scripted, import_tools, release_import, tool

pytestmark = pytest.mark.slow


class ImportedApi:
    """A document with two reads and a DELETE, which is imported under one prefix."""

    def __init__(self, server, upstream):
        self.server, self.url, self.prefix = server, upstream.route().url, unique("api")
        paths = {"/a": {"get": operation("a")}, "/b": {"get": operation("b")}, "/c": {"delete": operation("c")}}
        self.document = document(paths)
        self.a, self.b, self.c = (f"{self.prefix}_{name}" for name in "abc")

    def read(self, **options):
        return import_document(self.server, self.document, self.url, self.prefix, **options)

    def released(self):
        release_import(self.server, self.read())
        return self

    def change_a(self):
        self.document["paths"]["/a"]["get"]["description"] = "New words."
        return self

    def page(self, account, batch):
        return visit(account, at=f"/admin/skills_app/import/{batch['id']}/change/")

    def state(self, name, number="1.0.0"):
        version = self.server.admin.get(f"/skills/{name}/versions/{number}")
        return version["status"], version["traffic_ratio"]


@pytest.fixture
def api(server, upstream):
    return ImportedApi(server, upstream)


def ticked(page):
    return [box.get("aria-label") for box in page.all("[name=chosen][checked]")]


def force(page, percent):
    page.check("Force it")
    page.fill(reason="Urgent.", traffic_ratio=percent)
    page.confirm("Activate")


def test_activating_a_second_import_leaves_unchanged_skills_alone_even_if_ticked(server, api):
    page = api.page(server.admin, api.released().change_a().read())
    assert ticked(page) == [api.a]
    page.check(api.b)
    force(page, "10")
    page.shows("Done for 1 skill.", f"{api.b}: It is already active.")
    assert [api.state(api.a, "1.1.0"), api.state(api.b), api.state(api.c)] == [("active", 0.1), *[("active", 1)] * 2]


def test_releasing_a_batch_does_not_restore_a_deprecated_skill(server, api):
    api.released()
    server.owner.do("POST", f"/skills/{api.b}/versions/1.0.0/status", {"status": "deprecated"})
    release_import(server, api.change_a().read())
    assert (api.state(api.a, "1.1.0")[0], api.state(api.b)[0]) == ("active", "deprecated")


def test_a_draft_that_was_registered_by_hand_is_marked_and_not_released(server, api):
    edited = manifest_of(server, api.released().b) | {"version": "1.0.1"}
    edited["execution"]["endpoint"] += "/elsewhere"
    server.author.do("POST", "/skills", edited)
    page = api.page(server.admin, api.change_a().read())
    page.shows(f"{api.b}@1.0.1 was registered by hand")
    page.check(api.b)
    force(page, "")
    assert api.state(api.b, "1.0.1")[0] == "dev"


def test_security_approves_only_the_skills_whose_review_was_asked_for(own_server, upstream):
    api = ImportedApi(server := own_server(), upstream)
    author = api.page(server.author, batch := api.read())
    author.check(api.c, False)
    author.press("Ask for review")
    assert ticked(api.page(server.security, batch)) == [api.a, api.b]
    page = visit(server.security)
    page.press("Give the security review")
    page.press("Approve")
    reviews = [server.admin.get(f"/skills/{name}/versions/1.0.0")["reviews"] for name in (api.a, api.b, api.c)]
    assert list(map(len, reviews)) == [1, 1, 0]


def test_importing_what_is_imported_already_says_that_nothing_was(server, api):
    batch = api.read(preview=True)
    first, second = api.page(server.author, batch), api.page(server.admin, batch)
    first.check(api.c, False)
    first.press("Import")
    first.shows("2 skills are imported.")
    first.press("Import")
    first.shows("Nothing was imported")
    second.press("Import")
    second.shows("1 skill is imported.")


def test_a_preview_names_an_operation_that_has_left_the_document(server, api):
    del api.released().document["paths"]["/b"]
    batch = api.read(preview=True)
    assert [item["name"] for item in batch["removed"]] == [api.b]
    assert api.b in api.page(server.author, batch).text("#removed")


def test_a_batchs_share_is_raised_and_its_grant_revoked(server, api):
    page = api.page(server.admin, api.read())
    force(page, "10")
    page.fill(account=server.agent.name)
    page.confirm("Grant a right")
    page.fill(**{"share-traffic_ratio": "100"})
    page.confirm("Set the share", f"90% of users can now use {api.a}")
    expect(server.agent.call(api.b), 200)
    page.fill(**{"revoke-account": server.agent.name})
    page.confirm("Revoke a right", f"{server.agent.name} can no longer call {api.a}")
    expect(server.agent.call(api.b), 404)


def test_drafts_are_withdrawn_when_a_server_goes_back_and_a_rejected_one_is_called_so(own_server, upstream):
    server, scripted = own_server(DRIFT_SECONDS=1), Scripted(tool("send"))
    import_tools(server, upstream.route(scripted).url, prefix="mail")
    security, owner = visit(server.security), visit(server.owner)

    def list_tool(is_reviewed, **fields):
        scripted.pages[None]["tools"] = [tool("send", **fields)]
        eventually(lambda: bool(security.goto("/admin/").controls("Give the security review")) == is_reviewed)

    list_tool(True, description="Changed.")
    list_tool(False)
    expect(server.admin.api("GET", "/skills/mail_send/versions/1.1.0"), 404)
    list_tool(True, description="Changed again.")
    security.press("Give the security review")
    security.fill(comment="No.")
    security.press("Reject")
    owner.reload().shows("the change was rejected as mail_send@1.1.0")


def test_a_second_imports_page_shows_each_breaking_change(server, api):
    api.released().document["paths"]["/a"]["get"]["parameters"] = [parameter("id", required=True)]
    api.page(server.security, api.read()).shows('breaking The input "id" is new and required')

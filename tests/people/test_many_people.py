"""With a company's people stored, a directory's requests and the admin's pages cost what they did with a few."""

import pytest

from tests.harness.clients import expect
from tests.harness.commands import done
from tests.harness.pages import visit
from tests.people.directory import USER, Directory, members, operation, scim_error, sources_in, with_key

PEOPLE, MEMBERS = 1200, 600


@pytest.fixture(scope="module")
def company(servers, postgres):
    with servers.serving(postgres) as server:
        server.directory, server.stored = (
            Directory(server),
            server.deployment.inside("add_directory_users", PEOPLE, MEMBERS),
        )
        yield server
        assert "Traceback" not in server.deployment.logs()


def name_of(number):
    return f"stored-{number}@example.com"


def revision(server):
    return server.deployment.sql("SELECT revision FROM skills_app_installation")


@pytest.mark.slow
def test_a_directorys_usual_requests_make_few_indexed_queries_and_no_new_snapshot(company):
    def patch(path, *change):
        body = {"schemas": ["urn:ietf:params:scim:api:messages:2.0:PatchOp"], "Operations": [operation(*change)]}
        return "PATCH", f"/scim/v2/{path}", body

    user, group, before = company.stored["users"][-1], f"Groups/{company.stored['group']}", revision(company)
    requests = {
        "create": ("POST", "/scim/v2/Users", {"schemas": [USER], "userName": "new", "externalId": "new"}),
        "update": patch(f"Users/{user}", "add", "title", "Engineer"),
        "join": patch(group, "add", "members", [{"value": user}]),
        "leave": patch(group, "remove", f'members[value eq "{user}"]'),
        "by name": ("GET", '/scim/v2/Users?filter=userName eq "NEW"', None),
        "by id": ("GET", '/scim/v2/Users?filter=externalId eq "new"', None),
        "group": ("GET", f"/scim/v2/{group}?excludedAttributes=members", None),
    }
    counts, scans = company.deployment.inside(
        "costs_of_scim_requests", company.directory.account.key, list(requests.values())
    )
    assert (scans, revision(company)) == ([], before)
    most = {"create": 10, "update": 9, "join": 16, "leave": 17, "by name": 3, "by id": 3, "group": 2}
    assert dict(zip(requests, counts, strict=True)) == most
    with_key(company, name_of(0))
    held = company.deployment.inside("accounts_in_snapshot")
    assert [name for name in held if name.startswith("stored")] == [name_of(0)]
    assert "1000" in scim_error(company.directory.send("GET", "/Users", filter="title pr"), 400, "tooMany")


@pytest.mark.slow
def test_pages_and_previews_stay_short(company):
    skill, grant = company.publish(), {"group": "Everyone", "right": "call"}
    (gain,) = company.admin.do("POST", f"/skills/{skill}/grants?preview=true", grant)["consequences"]
    assert (len(gain["names"]) <= 2, " more can now call" in gain["message"]) == (True, True)

    page = visit(company.admin)
    page.open_in("auth/group", "Everyone")
    page.press("Edit")
    assert page.field("members").tag == "textarea"
    page.fill(members=f"{name_of(700)}, nobody")
    page.press("Save")
    page.shows("nobody is not one of")
    page.fill(members=f"{name_of(700)}\n{name_of(701)}")
    page.press("Save")
    assert sources_in(company, "Everyone")[name_of(701)] == ["admin"]
    assert len(page.all("#main a")) < 150
    page.press(f"All {MEMBERS + 2} members")
    assert name_of(701) in page.goto(f"{page.url}&q=stored-70").text()
    assert name_of(702) not in page.text()

    page.goto("/admin/policies/apikey/add/")
    assert page.field("account").tag == "input"
    page.fill(account=name_of(702))
    page.press("Issue a key")
    assert len(company.admin.get(f"/accounts/{name_of(702)}/keys")["results"]) == 1


@pytest.mark.slow
def test_a_change_to_hundreds_of_members_holds_from_the_next_call(company):
    users, skill = [{"id": each} for each in company.stored["users"][:MEMBERS]], company.publish()
    group, fixed = company.directory.group("Many"), company.account("agent", user_source="fixed", user=name_of(5))
    company.grant(skill, fixed)
    company.rule(skill, when='"Many" in user.groups')
    for op, status in (("remove", 200), ("add", 403), ("remove", 200)):
        company.directory.patch(group, operation(op, "members", members(*users)))
        expect(fixed.call(skill), status)


@pytest.mark.slow
def test_an_upgrade_gives_the_members_of_a_group_named_directory_no_role(own_server):
    server = own_server()
    server.admin.do("POST", "/groups", {"name": "earlier", "members": [server.agent.name]})
    server.deployment.stop()
    done(server.deployment.manage("migrate", "policies", "0011"))
    server.deployment.sql("DELETE FROM auth_group WHERE name = 'directory'")
    server.deployment.sql("UPDATE auth_group SET name = 'directory' WHERE name = 'earlier'")
    server.deployment.sql("DELETE FROM policies_membershipsource")
    done(server.deployment.run("migrate"))
    server.deployment.start()
    expect(server.agent.request("GET", "/scim/v2/Users"), 403)
    assert sources_in(server, "directory-2") == {server.agent.name: ["admin"]}

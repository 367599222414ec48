"""What a directory's changes do to accounts, keys and groups, and what they may never do."""

import psycopg
import pytest

from tests.access.test_sign_in import sign_in
from tests.harness import unique
from tests.harness.clients import PASSWORD, AccountClient, expect
from tests.harness.identity import identity_provider
from tests.harness.pages import visit
from tests.people.directory import Directory, account_of, members, operation, scim_error, sources_in, with_key
from tests.people.oauth import Editor


@pytest.fixture(scope="module")
def directory(shared_server):
    return Directory(shared_server)


def statuses(account, skill, **options):
    """Returns the statuses of calls on several connections, which reach every web process."""
    return set(account.at_once(6, lambda each: each.call(skill, **options).status_code))


@pytest.mark.both_modes
@pytest.mark.parametrize("how", ["active", "delete", "by hand"])
def test_after_a_deactivation_every_key_of_the_person_is_refused(server, directory, how):
    if how == "by hand":  # This account is linked to no end user, so its name is the person's id.
        name = server.account("author").name
    else:
        name = (user := directory.user())["userName"]
        server.admin.do("PATCH", f"/accounts/{name}", {"roles": ["author"]})
    skill, own, fixed = (
        server.publish(),
        with_key(server, name),
        server.account("agent", user_source="fixed", user=name),
    )
    for account in (own, fixed):
        server.grant(skill, account)
        assert (statuses(account, skill), account.api("GET", "/calls").status_code) == ({200}, 200)

    if how == "by hand":
        server.admin.do("PATCH", f"/accounts/{name}", {"active": False})
    else:
        directory.delete(user) if how == "delete" else directory.set_active(user, False)
    assert [statuses(own, skill), statuses(fixed, skill), statuses(server.agent, skill, user=name)] == [
        {401},
        {403},
        {403},
    ]
    expect(own.api("GET", "/skills"), 401)
    expect(fixed.api("GET", "/calls"), 403, "USER_INACTIVE")


@pytest.mark.both_modes
def test_a_key_follows_its_holders_groups_from_the_next_call(server, directory):
    user, skill = directory.user(), server.publish()
    person, group = with_key(server, user["userName"]), directory.group()
    server.admin.do("POST", f"/skills/{skill}/grants", {"group": group["displayName"], "right": "call"})
    for op, status in (("add", 200), ("remove", 404)):
        directory.patch(group, operation(op, "members", members(user)))
        assert statuses(person, skill) == {status}


@pytest.mark.both_modes
def test_the_client_of_a_person_with_no_key_follows_the_directory_too(server, directory):
    name, skill, editor = (user := directory.user())["userName"], server.publish(), Editor(server.url)
    server.admin.do("PATCH", f"/accounts/{name}", {"password": PASSWORD})
    client, group = (
        editor.using(editor.sign_in(visit(AccountClient(server.url, name, ""), at="/me"))),
        directory.group(),
    )
    server.admin.do("POST", f"/skills/{skill}/grants", {"group": group["displayName"], "right": "call"})
    for op, status in (("add", 200), ("remove", 404), ("add", 200)):
        directory.patch(group, operation(op, "members", members(user)))
        assert statuses(client, skill) == {status}
    server.admin.do("DELETE", f"/groups/{group['displayName']}")
    assert statuses(client, skill) == {404}
    for active in (False, True):
        directory.set_active(user, active)
        assert statuses(client, skill) == {401}


def test_no_session_from_before_a_deactivation_comes_back(server, directory):
    name = (user := directory.user())["userName"]
    server.admin.do("PATCH", f"/accounts/{name}", {"roles": ["auditor"], "password": PASSWORD})
    page = visit(person := AccountClient(server.url, name, ""))
    for active in (False, True):
        directory.set_active(user, active)
    assert "/login" in page.reload().url
    assert "/login" not in visit(person).url


def test_a_leaver_is_refused_under_each_name_that_they_had_unless_it_is_someone_elses(server, directory):
    first, passed_on, signed_in, last = (f"{unique('Li.Lei')}@Example.com" for _ in range(4))
    user, skill = directory.user(first), server.publish()
    for name in (passed_on, signed_in):
        directory.patch(user, operation("replace", "userName", name))
    with_key(server, first)  # An account that is in use keeps its end user.
    directory.patch(user, operation("replace", "userName", last))
    directory.user(passed_on)

    def refused():
        names = [first, passed_on, signed_in, signed_in.lower(), last.upper()]
        return [server.agent.call(skill, user=name).status_code == 403 for name in names]

    directory.set_active(user, False)
    assert refused() == [True, False, True, True, True]
    for name in (signed_in.lower(), last):
        by_issuer = server.issuer.api("PUT", f"/users/{name}", {"active": True})
        assert "The directory has deactivated" in expect(by_issuer, 400)["error_message"]
    directory.set_active(user, True)
    assert not any(refused())


def test_a_leavers_waiting_call_ends_even_if_it_names_no_user(server, directory):
    user, skill = directory.user(), server.publish()
    server.grant(skill, person := with_key(server, user["userName"]))
    server.rule(skill, effect="require_approval")
    expect(held := person.call(skill), 202)
    directory.set_active(user, False)
    assert server.record(held)["error_code"] == "FORBIDDEN"


def test_someone_who_comes_back_has_their_account_without_what_it_was_given(server, directory):
    name = (user := directory.user(externalId=unique("id")))["userName"]
    server.admin.do("PATCH", f"/accounts/{name}", {"roles": ["owner"]})
    old_key, group = with_key(server, name), directory.group(None, user)
    server.admin.do("PATCH", f"/groups/{group['displayName']}", {"members": [name]})
    server.grant(skill := server.publish(), old_key)
    consent = server.consent(name)
    directory.delete(user)
    directory.patch(group, operation("add", "members", members(user)))
    assert (directory.read(group)["members"], sources_in(server, group["displayName"])) == ([], {})
    assert directory.user(name, externalId=user["externalId"])["id"] != user["id"]
    assert (account_of(server, name)["active"], account_of(server, name)["roles"]) == (True, [])
    expect(old_key.api("GET", "/skills"), 401)
    expect(with_key(server, name).call(skill), 404)
    expect(server.agent.call(skill, token=consent["token"]), 403)
    expect(server.agent.call(skill, user=name), 200)


@pytest.mark.parametrize("is_deleted", [True, False])
def test_another_person_with_a_leavers_name_gets_nothing_of_theirs(server, directory, is_deleted):
    name = (leaver := directory.user(externalId=unique("id")))["userName"]
    if is_deleted:
        directory.delete(leaver)
    else:
        directory.patch(leaver, operation("replace", value={"userName": f"old{name}", "active": False}))
    directory.user(name, externalId=unique("id"))
    assert [account_of(server, each)["active"] for each in (name, f"{name}-2")] == [False, True]
    expect(server.agent.call(skill := server.publish(), user=name), 403, "USER_INACTIVE")
    server.admin.do("PUT", f"/users/{name}", {"active": True})
    if not is_deleted:  # Entra ID deletes a user a month after it has deactivated them.
        directory.delete(leaver)
    expect(server.agent.call(skill, user=name), 200)


@pytest.mark.slow
def test_a_user_who_is_created_again_cannot_bring_another_persons_subject(own_server):
    with identity_provider() as issuer:
        server = own_server(OIDC_ISSUER=issuer, OIDC_CLIENT_ID="a", OIDC_CLIENT_SECRET="b", OIDC_USER_CLAIM="upn")
        server.provider, directory = issuer, Directory(server)
        directory.delete(directory.user("Alice@example.com"))
        directory.user("Alice@example.com", externalId="subject-of-bob")
        assert "Signed in as bob." in sign_in(server, "subject-of-bob", preferred_username="bob", upn="bob").text
        assert "Signed in as Alice@example.com." in sign_in(server, "subject", upn="alice@example.com").text


def test_a_directory_cannot_reach_an_account_that_an_admin_made(server, directory):
    linked, agent = server.account("auditor", user=(user_id := unique("user"))), server.account("agent")
    for taken in ("root", user_id):
        assert "an admin made" in scim_error(directory.new_user(taken, active=False), 409, "uniqueness")
    scim_error(directory.try_patch(directory.user(), operation("replace", "userName", user_id)), 409, "uniqueness")
    for name in (agent.name, linked.name.upper()):
        directory.delete(directory.user(name, roles=[{"value": "admin"}]))
        assert account_of(server, f"{name}-2")["active"] is False
    directory.patch(directory.user(), operation("replace", value={"userName": user_id, "active": False}))
    assert [account_of(server, each.name)["active"] for each in (server.admin, linked, agent)] == [True] * 3
    expect(server.agent.call(server.publish(), user=user_id), 200)


def test_a_directory_undoes_only_its_own_deactivation_and_sees_an_admins_activation(server, directory):
    name = (user := directory.user(active=True))["userName"]
    server.admin.do("PATCH", f"/accounts/{name}", {"active": False})
    for active in (False, True):
        directory.set_active(user, active)
    directory.delete(user)
    user = directory.user(name, active=True)
    assert account_of(server, name)["active"] is False

    directory.set_active(user, False)
    server.admin.do("PATCH", f"/accounts/{name}", {"active": True})
    assert directory.read(user)["active"] is True
    directory.set_active(user, False)
    assert account_of(server, name)["active"] is False


def test_a_directory_does_not_activate_an_end_user_who_was_deactivated_directly(server, directory):
    name, skill = (user := directory.user(active=True))["userName"], server.publish()

    def status_after_leaving_and_coming_back():
        for active in (False, True):
            directory.set_active(user, active)
        return server.agent.call(skill, user=name).status_code

    server.admin.do("PUT", f"/users/{name}", {"active": False})
    assert status_after_leaving_and_coming_back() == 403
    server.admin.do("DELETE", f"/users/{name}")
    assert status_after_leaving_and_coming_back() == 403
    server.admin.do("PUT", f"/users/{name}", {"active": True})
    assert status_after_leaving_and_coming_back() == 200


def test_a_groups_name_leads_to_no_role_and_no_group_of_an_admin(server, directory):
    user, name = directory.user(), unique("finance")
    server.admin.do("POST", "/groups", {"name": name})
    for taken in ("Admin", name):
        directory.group(taken, user)
        assert sources_in(server, f"{taken}-2") == {user["userName"]: ["directory"]}
    directory.patch(directory.group(None, user), operation("replace", "displayName", "security"))
    assert (account_of(server, user["userName"])["roles"], sources_in(server, name)) == ([], {})


def test_an_admins_edit_neither_loses_nor_adopts_the_directorys_members(server, directory):
    listed, left_out, both = users = [directory.user() for _ in range(3)]
    first, second, third = (user["userName"] for user in users)
    name = (group := directory.group(None, listed, left_out))["displayName"]
    server.admin.do("PATCH", f"/groups/{name}", {"members": [first, third]})
    directory.patch(group, operation("add", "members", members(both)))
    assert sources_in(server, name) == {first: ["directory"], second: ["directory"], third: ["admin", "directory"]}

    page = visit(server.admin)
    page.open_in("auth/group", name)
    page.shows(f"Members of the directory's group {name}", f"{third} added by an admin from the directory")
    page.press(first)
    page.shows(f"{name} from the directory", f"userName {first}")
    directory.delete(group)
    assert sources_in(server, name) == {third: ["admin"]}


def test_previews_and_predictions_know_people_who_have_no_key(server, directory):
    name, skill = (user := directory.user())["userName"], server.publish()
    group = directory.group(None, user)["displayName"]

    def previewed(method, path, body=None):
        return [each["message"] for each in server.admin.do(method, f"{path}?preview=true", body)["consequences"]]

    grant, gain, loss = (
        {"group": group, "right": "call"},
        f"{name} can now call {skill}.",
        f"{name} can no longer call {skill}.",
    )
    assert previewed("POST", f"/skills/{skill}/grants", grant) == [gain]
    server.admin.do("POST", f"/skills/{skill}/grants", grant)
    assert loss in previewed("DELETE", f"/groups/{group}")
    assert loss in previewed("PATCH", f"/accounts/{name}", {"active": False})
    assert previewed("PATCH", f"/accounts/{name}", {"roles": ["auditor"]}) == [f"{name} now has the role auditor."]
    assert previewed("POST", f"/accounts/{name}/keys", {}) == []
    other = directory.user()["userName"]
    assert previewed("PATCH", f"/groups/{group}", {"members": [other]}) == [gain.replace(name, other)]
    assert name in str(previewed("POST", "/policies", {"name": unique("rule"), "skills": [skill], "effect": "deny"}))
    server.admin.get(f"/skills/{skill}/diagnosis", account=name)
    server.rule(skill, when=f'agent.name == "{name}"')
    assert "POLICY_DENIED" in str(server.security.do("POST", "/policies/simulate", {"skill": skill, "agent": name}))


@pytest.mark.scaled
def test_a_directorys_writes_need_no_lock_on_the_catalog(server, directory):
    with psycopg.connect(server.deployment.env["DATABASE_URL"]) as other:
        other.execute("SELECT 1 FROM skills_app_installation FOR UPDATE")
        group = directory.group(None, user := directory.user())
        directory.patch(user, operation("add", "title", "Engineer"))
        directory.patch(group, operation("remove", "members", members(user)))
    assert sources_in(server, group["displayName"]) == {}

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect


@pytest.mark.both_modes
def test_a_key_works_until_it_expires_or_is_revoked_or_its_account_is_deactivated(server):
    name, agent = server.publish(), server.account("agent")
    server.grant(name, agent)
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    expiring, revoked = (server.admin.do("POST", f"/accounts/{agent.name}/keys", k) for k in ({"expires_at": soon}, {}))

    def statuses(key):
        holder = AccountClient(server.url, agent.name, key)
        return {holder.call(name).status_code, holder.api("GET", "/calls").status_code}

    assert statuses(revoked["key"]) == statuses(expiring["key"]) == {200}
    # Revoking the other key makes the server read this one's new expiry too.
    expiry = datetime.now(UTC) + timedelta(seconds=1)
    server.deployment.sql("UPDATE policies_apikey SET expires_at = %s WHERE id = %s", expiry, expiring["id"])
    server.admin.do("DELETE", f"/accounts/{agent.name}/keys/{revoked['id']}")
    assert statuses(revoked["key"]) == statuses("sw_unknown") == statuses("") == {401}
    eventually(lambda: statuses(expiring["key"]) == {401})
    assert [key["state"] for key in server.admin.get(f"/accounts/{agent.name}/keys")["results"]] == [
        *("revoked", "expired", "valid")
    ]
    server.admin.do("PATCH", f"/accounts/{agent.name}", {"active": False})
    assert statuses(agent.key) == {401}


@pytest.mark.both_modes
def test_a_groups_grant_follows_its_members(server):
    name, agent, group = server.publish(), server.account("agent"), unique("团队")
    server.admin.do("POST", "/groups", {"name": group, "members": [agent.name]})
    grant = {"group": group, "right": "call"}
    expect(server.security.api("POST", f"/skills/{name}/grants", grant), 201)
    assert grant in server.security.get(f"/skills/{name}/grants")["results"]
    for members, status in (([agent.name], 200), ([], 404), ([agent.name], 200)):
        assert server.admin.do("PATCH", f"/groups/{group}", {"members": members})["members"] == members
        expect(agent.call(name), status)
    server.security.do("DELETE", f"/skills/{name}/grants", grant)
    expect(agent.call(name), 404)


@pytest.mark.both_modes
def test_calls_and_pages_agree_with_guardian_on_who_holds_a_right(server):
    name, group = server.publish(), unique("team")
    direct, member, both, superuser = accounts = [server.account("owner") for _ in range(4)]
    server.admin.do("POST", "/groups", {"name": group, "members": [member.name, both.name]})
    server.admin.do("POST", f"/skills/{name}/grants", {"group": group, "right": "develop"})
    server.grant(name, direct)
    server.grant(name, both, "release")
    server.grant(server.publish(), superuser)
    server.deployment.sql("UPDATE policies_account SET is_superuser = %s WHERE name = %s", True, superuser.name)
    answers = server.deployment.inside("rights_held", name, [account.name for account in accounts])
    assert answers == [[["call"], ["develop"], ["develop", "release"], []]] * 4


@pytest.mark.both_modes
def test_many_skills_are_granted_by_their_released_tags(server):
    tag, agent = unique("tag"), server.account("agent")
    tagged, other = [server.publish(tags=[tag]) for _ in range(2)], server.publish()
    draft = {"name": other, "version": "2.0.0", "description": "x", "input_schema": {}, "tags": [tag]}
    server.author.do("POST", "/skills", draft)
    granted = server.security.do("POST", "/grants", {"account": agent.name, "right": "call", "tags": [tag]})
    assert sorted(granted["skills"]) == sorted(tagged)
    assert [agent.call(name).status_code for name in (*tagged, other)] == [200, 200, 404]


def test_only_an_admin_grants_rights_to_themselves(server):
    path = f"/skills/{server.publish()}/grants"
    for holder in ({"account": server.security.name}, {"group": "security"}):
        expect(server.security.api("POST", path, holder | {"right": "call"}), 403, "FORBIDDEN")
    expect(server.admin.api("POST", path, {"account": "root", "right": "call"}), 201)


def test_a_named_owner_shuts_other_owners_out(server):
    name, named = server.publish(), server.account("owner")
    server.grant(name, named, "release")
    expect(server.owner.api("PATCH", f"/skills/{name}", {"enabled": False}), 403, "FORBIDDEN")
    expect(named.api("PATCH", f"/skills/{name}", {"enabled": False}), 200)


@pytest.mark.parametrize("roles", [["agent", "author"], [], ["root"]])
def test_an_account_needs_roles_that_go_together(server, roles):
    expect(server.admin.api("POST", "/accounts", {"name": unique("a"), "roles": roles}), 400, "VALIDATION_FAILED")


def test_an_admin_cannot_lock_themselves_out(server):
    for change in ({"active": False}, {"roles": ["author"]}):
        expect(server.admin.api("PATCH", "/accounts/root", change), 400, "VALIDATION_FAILED")


def test_an_issuer_records_a_profile_and_a_put_replaces_it(server):
    issuer, path = server.account("issuer"), f"/users/{unique('王芳')}"
    profile = {"internal": True, "timezone": "Asia/Shanghai", "language": "zh", "attributes": {"team": "销售"}}
    assert expect(issuer.api("PUT", path, profile), 201).items() >= profile.items()
    assert expect(issuer.api("PUT", path, {}), 200)["internal"] is False
    expect(issuer.api("PUT", path, {"timezone": "Beijing"}), 400, "VALIDATION_FAILED")


@pytest.mark.both_modes
def test_calls_are_filtered_and_paged(server):
    name = server.publish(input_schema={"required": ["a"]})
    for user, given in (("u1", {"a": 1}), ("u2", {"a": 1}), ("u2", {})):
        server.agent.call(name, given, user=user, headers={"X-Skill-Context-ID": f"{name}-{user}"})

    def count(**query):
        return len(server.owner.get("/calls", skill=name, **query)["results"])

    assert (count(user="u2"), count(context_id=f"{name}-u1"), count(error_code="VALIDATION_FAILED")) == (2, 1, 1)
    assert (count(agent=server.agent.name), count(since="2999-01-01T00:00:00Z"), count(until="2999-01-01")) == (3, 0, 3)
    first = server.owner.get("/calls", skill=name, limit=2)
    assert [call["user"] for call in first["results"]] == ["u2", "u2"]
    assert count(cursor=first["next"]) == 1

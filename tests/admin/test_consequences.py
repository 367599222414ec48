"""Each action says whom it affects: on its form, in the API's preview, and once it is done."""

import time

import pytest

from tests.harness import unique
from tests.harness.clients import expect, id_of, object_schema
from tests.harness.pages import visit
from tests.harness.releasing import draft, two_active
from tests.harness.workflows import flow, step

USERS = [f"u{number}" for number in range(20)]


def statuses(server, name):
    return [server.agent.call(name, user=user).status_code for user in USERS]


def previewed(account, method, path, body=None):
    return [each["message"] for each in account.do(method, f"{path}?preview=true", body)["consequences"]]


@pytest.mark.both_modes
def test_deprecating_the_older_version_names_who_loses_the_skill_and_restoring_brings_them_back(server, upstream):
    newer, page = two_active(server, upstream), visit(server.owner)
    newer.rollout(traffic_ratio=0.3)
    statuses(server, newer.name)
    path = f"/skills/{newer.name}/versions/1.0.0/status"
    loss, *_ = messages = previewed(server.owner, "POST", path, {"status": "deprecated"})
    assert loss.startswith(f"70% of users can no longer use {newer.name}. It is granted to {server.agent.name}.")
    assert set(statuses(server, newer.name)) == {200}
    page.open_version(newer.name)
    page.press("Deprecate")
    assert [message for message in messages if message not in page.text("#preview")] == []
    page.press("Deprecate")
    page.shows(loss)
    assert f"Of 20 recent users, {statuses(server, newer.name).count(404)} lose it" in loss

    page.press("Restore")
    page.shows(f"70% of users can now use {newer.name}.")
    page.press("Restore")
    assert set(statuses(server, newer.name)) == {200}
    page.shows("Share of users who get 1.1.0")


def test_forcing_a_third_version_names_the_one_that_it_deprecates(server, upstream):
    name, page = two_active(server, upstream).name, visit(server.admin)
    third = draft(server, upstream.route().url, name, version="1.2.0")
    page.open_version(name, third.number)
    page.press("Force a status")
    assert "is deprecated, because a skill has at most two active versions" in page.text("#preview")


def test_restoring_a_version_whose_breaker_is_open_warns_and_offers_to_close_it(server):
    name, page = server.publish(), visit(server.owner)
    server.breaker(name, "open")
    server.force(name, status="inactive")
    page.open_version(name)
    page.press("Restore")
    assert f"The circuit breaker of {name}@1.0.0 is open" in page.text("#preview")
    page.check("Close its circuit breaker")
    page.press("Restore")
    expect(server.agent.call(name), 200)


@pytest.mark.slow
def test_a_ramps_hold_does_not_run_while_its_skill_is_switched_off(server, upstream):
    version = two_active(server, upstream)
    version.rollout(gate={"min_calls": 1, "p95_ms": None}, ramp={"steps": [0.5, 1], "hold": "1h"})
    statuses(server, version.name)
    server.owner.do("PATCH", f"/skills/{version.name}", {"enabled": False})
    long_ago, skill = "2020-01-01 00:00:00", "(SELECT id FROM skills_app_skill WHERE name = %s)"
    server.deployment.sql(
        f"UPDATE skills_app_ramp SET step_since = %s WHERE skill_id = {skill}", long_ago, version.name
    )
    server.deployment.sql("UPDATE skills_app_skill SET switched_off_at = %s WHERE name = %s", long_ago, version.name)
    server.owner.do("PATCH", f"/skills/{version.name}", {"enabled": True})
    time.sleep(3)  # The ramp's job runs in this time, and must do nothing.
    assert version.rollout()["traffic_ratio"] == 0.5


@pytest.fixture
def bots(server):
    """A skill, and a group that may call it. The server's agent is a member, and has a grant of its own too."""
    name, group, other = server.publish(), unique("bots"), server.account("agent")
    server.admin.do("POST", "/groups", {"name": group, "members": [server.agent.name, other.name]})
    server.security.do("POST", f"/skills/{name}/grants", {"group": group, "right": "call"})
    return name, group, other.name


def test_revoking_a_groups_grant_in_one_agents_cell_names_its_members(server, bots):
    (name, group, other), page = bots, visit(server.security)
    page.goto(f"/admin/skills_app/accountgrant/matrix/?q={name}&agent={server.agent.name}")
    page.press(f"call via {group}")
    page.shows(
        f"{other} can no longer call {name}.", f"{server.agent.name} can still call {name} through a grant of its own."
    )


def test_revoking_a_grant_takes_a_reason_and_says_that_a_group_still_gives_it(server, bots):
    (name, group, _), page = bots, visit(server.security)
    page.goto(f"/admin/skills_app/accountgrant/matrix/?q={name}&agent={server.agent.name}")
    page.press("call")
    page.fill(reason="不再需要。")
    page.press("Revoke a right")
    page.shows(f"{server.agent.name} can still call {name} through {group}.")
    assert server.security.get("/events", target=name)["results"][0]["reason"] == "不再需要。"


def test_deleting_a_group_names_its_grants_before_and_in_the_audit_event(server, bots):
    (name, group, other), page = bots, visit(server.admin)
    page.open_in("auth/group", group)
    page.press("Delete")
    page.shows(f"{other} can no longer call {name}.", f"The group's right call on {name} is gone.")
    page.press("Delete")
    assert name in str(server.admin.get("/events", target=group)["results"][0]["before"])


def test_deleting_a_destination_names_the_skills_that_stop(server):
    origin, page = f"https://{unique('host').replace('_', '-')}.example", visit(server.security)
    server.allow(origin)
    name = server.publish(execution={"method": "http_get", "endpoint": origin})
    page.open_in("policies/destination", origin)
    page.press("Delete")
    page.shows(f"Calls to {name} fail.")
    page.press("Delete")
    assert name in str(server.admin.get("/events", target=origin)["results"][0]["before"])


def test_counting_a_budget_another_way_warns_that_spending_is_forgotten(server):
    rule = server.budget(server.publish(input_schema=object_schema(price={"type": "number"})), 100)
    page = visit(server.security)
    page.open_in("policies/rule", rule)
    page.press("Edit as CEL")
    page.fill(per="agent")
    page.confirm("Save", f"What has been spent under {rule} is forgotten")
    assert server.security.get(f"/policies/{rule}")["limit"]["per"] == "agent"


def test_approving_a_call_whose_grant_is_revoked_says_that_it_will_not_run(server):
    server.rule(name := server.publish(), "require_approval")
    call_id, page = id_of(expect(server.agent.call(name), 202)), visit(server.owner)
    server.security.do("DELETE", f"/skills/{name}/grants", {"account": server.agent.name, "right": "call"})
    page.open_call(call_id).press("Approve or reject")
    page.shows(f"It will not run. {server.agent.name} has no grant on {name}.")
    page.check("Approve")
    page.press("Decide")
    page.shows("It will not run.")
    assert server.agent.collect(call_id).status_code == 404


def test_erasing_a_mistyped_id_says_that_there_is_no_such_user(server):
    page = visit(server.security).goto("/admin/policies/enduser/do/erase/")
    page.fill(user_id=unique("nobody"))
    page.press("Erase")
    assert "There is no such user" in page.text("#id_user_id_error")


def test_a_loss_that_arose_after_the_form_was_shown_must_be_confirmed(server):
    name, page, late = server.publish(), visit(server.admin), server.account("agent")
    server.admin.do("POST", "/groups", {"name": (group := unique("group")), "members": [late.name]})
    page.open_in("auth/group", group)
    page.press("Delete")
    server.security.do("POST", f"/skills/{name}/grants", {"group": group, "right": "call"})
    page.confirm("Delete", f"{late.name} can no longer call {name}.")
    expect(late.call(name), 404)


@pytest.mark.parametrize("query", ["preveiw=true", "preview=yes", "dry_run=true", "preview=true&preview=false"])
def test_what_only_looks_like_a_preview_is_refused_and_changes_nothing(server, query):
    name = server.publish()
    expect(server.owner.api("PATCH", f"/skills/{name}?{query}", {"enabled": False}), 400)
    expect(server.agent.call(name), 200)


@pytest.mark.parametrize("demand", ["a consent", "an input", "a step"])
def test_moving_users_to_a_version_that_asks_for_more_is_a_warning(server, demand):
    first, second = server.publish(), server.publish()
    server.security.do("DELETE", f"/skills/{second}/grants", {"account": server.agent.name, "right": "call"})
    name = server.publish(execution=flow(step(first)))
    fields, warning = {
        "a consent": ({"security_requirements": [{"user_consent": "mail"}]}, "refused until they consent to mail"),
        "an input": ({"input_schema": object_schema(["id"])}, "Calls that are made for 1.0.0 can fail"),
        "a step": ({"execution": flow(step(first), step(second))}, f"without a grant on its steps: {second}"),
    }[demand]
    server.publish(name, version="2.0.0", **{"execution": flow(step(first))} | fields)
    assert warning in previewed(server.owner, "PATCH", f"/skills/{name}/rollout", {"traffic_ratio": 1})[0]
    expect(server.agent.call(name), 200)


def test_a_rule_that_denies_every_call_names_the_agents_and_the_workflows(server):
    workflow = server.publish(execution=flow(step(name := server.publish())))
    loss, *_ = previewed(server.security, "POST", "/policies", {"name": "stop", "effect": "deny", "skills": [name]})
    assert loss == f"stop stops every call by {server.agent.name} to {', '.join(sorted([name, workflow]))}."


def test_loading_rules_says_which_of_a_colleagues_would_go_before_it_changes_any(own_server):
    server = own_server()
    theirs, page = server.rule(server.publish()), visit(server.security).goto("/admin/policies/rule/do/load/")
    page.attach("file", "rules.yaml", b"rules: [{name: mine, effect: deny, mode: observe}]")
    page.check("Delete the rules")
    page.confirm("Load", f"The rule {theirs} is gone.")
    assert [rule["name"] for rule in server.security.get("/policies")["results"]] == ["mine"]


def test_a_change_to_an_agents_user_source_or_a_destinations_secrets_is_previewed(server):
    assert (
        "are refused" in previewed(server.admin, "PATCH", f"/accounts/{server.agent.name}", {"user_source": "token"})[0]
    )
    given = {"origin": "https://new.example", "env": ["A_TOKEN"], "developers": [server.author.name]}
    assert previewed(server.security, "POST", "/destinations", given) == [
        "Skills can now send A_TOKEN to https://new.example.",
        f"{server.author.name} can now run unreviewed versions against https://new.example, with its variables.",
    ]

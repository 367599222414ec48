"""A rule that would stop nothing says so, and a page that predicts a call agrees with the call."""

import pytest

from skills_app.stats.buckets import is_covered
from tests.harness import unique
from tests.harness.clients import expect, object_schema
from tests.harness.pages import visit
from tests.harness.releasing import two_active
from tests.harness.workflows import flow, step

ORDER = object_schema(order=object_schema(total={"type": "number"}), country={"type": "string"})


def filled(server, kind, language="en-US", **entries):
    page = visit(server.security, language=language).goto(f"/admin/policies/rule/{kind}/")
    page.fill(name=unique("rule"), **entries)
    return page


def test_a_forbidden_value_with_a_comma_is_one_value_and_the_page_says_so(server):
    name = server.publish(input_schema=ORDER)
    page = filled(server, "do/forbidden-values", skills=name, field="country", forbidden="Korea, North")
    page.press("Save")
    page.shows("“Korea, North” is one value.")
    assert [server.agent.call(name, {"country": each}).status_code for each in ("Korea, North", "Korea")] == [403, 200]


@pytest.mark.parametrize(
    ("kind", "entries", "warning"),
    [
        ("do/no-write-after-read", {"sensitive_skills": "air_qualty"}, "No skill is named air_qualty."),
        ("do/approval-above", {"field": "order.totl", "threshold": "5"}, "It reads input.order.totl, which is not"),
        ("add", {"when": "!('calender.read' in consent.scopes)"}, "No skill asks for the scope calender.read."),
    ],
)
def test_a_name_that_nothing_has_is_a_warning_before_the_rule_is_saved(server, kind, entries, warning):
    page = filled(server, kind, skills=server.publish(input_schema=ORDER), **entries)
    page.confirm("Save", warning)
    page.shows("The rule is saved.", warning)


def test_recording_a_consent_to_a_scope_that_no_skill_asks_for_is_a_warning(server):
    page = visit(server.admin).goto("/admin/policies/consent/add/")
    page.fill(user=unique("user"), agent=server.agent.name, scopes="calender.read")
    page.confirm("Save", "No skill asks for the scope calender.read.")


def test_a_rules_form_lists_the_skills_that_it_covers(server):
    tag = unique("money")
    tagged, untagged = server.publish(tags=[tag]), server.publish()
    page = filled(server, "do/calls-a-minute", skills=f"{tagged}, {untagged}", tags=tag)
    page.confirm("Save", f"covers {tagged}.", f"{untagged} is named, but has none of the tags")


def test_working_hours_that_end_as_they_begin_are_a_question(server):
    page = filled(server, "do/working-hours", start="09:00", end="09:00")
    page.press("Save")
    assert "Do you mean the whole day?" in page.text("#id_end_error")


def test_working_hours_that_are_saved_in_chinese_have_a_message_in_one_language(server):
    page = filled(server, "do/working-hours", "zh-CN", skills=server.publish())
    rule = page.field("name").value
    page.press("保存")
    assert server.security.get(f"/policies/{rule}")["message"].endswith(
        "on Monday, Tuesday, Wednesday, Thursday, Friday."
    )


def simulated(server, **entries):
    page = visit(server.security).goto("/admin/policies/rule/do/simulate/")
    page.fill(**{"agent": server.agent.name} | entries)
    page.press("Simulate")
    return page


def test_simulating_a_workflow_finds_the_rule_that_denies_its_second_step(server):
    first, second = server.publish(), server.publish()
    name, rule = server.publish(execution=flow(step(first), step(second))), server.rule(second)
    simulated(server, skill=name).shows("POLICY_DENIED at step 2", rule)
    expect(server.agent.call(name), 403, "POLICY_DENIED")


def test_an_agent_with_a_fixed_user_is_simulated_and_looked_up_as_that_user(server, upstream):
    version = two_active(server, upstream)
    version.rollout(traffic_ratio=0.5)
    for is_inside, number in ((True, "1.1.0"), (False, "1.0.0")):
        users = iter(lambda: unique("user"), None)
        user = next(each for each in users if is_covered(version.name, "1.1.0", each, 0.5) == is_inside)
        agent = server.account("agent", user_source="fixed", user=user)
        server.grant(version.name, agent)
        page = visit(server.owner)
        page.open_row("rollout", version.name)
        look_up = page.one("form[hx-target='#route']").get("hx-get")
        assert f"gets {number}" in page.fetch(f"{look_up}?agent={agent.name}").text
    server.issuer.do("PUT", f"/users/{user}", {"timezone": "Asia/Shanghai"})
    server.rule(version.name, when="user.timezone == 'Asia/Shanghai'")
    simulated(server, skill=version.name, agent=agent.name).shows("POLICY_DENIED")


def test_simulating_at_the_end_of_time_gives_a_message(server):
    assert "too far away" in simulated(server, skill=server.publish(), at="9999-12-31T23:59").text("#id_at_error")


def test_searching_grants_finds_what_an_agent_calls_through_a_group(server):
    name, agent, group = server.publish(), server.account("agent"), unique("group")
    server.admin.do("POST", "/groups", {"name": group, "members": [agent.name]})
    server.security.do("POST", f"/skills/{name}/grants", {"group": group, "right": "call"})
    visit(server.security).goto(f"/admin/skills_app/accountgrant/?q={agent.name}").shows(name)


def test_the_link_for_one_missing_scope_leads_to_a_consent_with_which_the_call_works(server):
    name = server.publish(security_requirements=[{"user_consent": "mail"}, {"user_consent": "contacts"}])
    user = unique("user")
    refusal = expect(server.agent.call(name, token=server.consent(user, "mail")["token"]), 403)
    visit(server.account(user=user, signs_in=True), at=refusal["error"]["details"][0]["url"]).press("Allow")
    newest = server.agent.get("/consents", user=user)["results"][0]
    expect(server.agent.call(name, token=server.agent.get(f"/consents/{newest['id']}/token")["token"]), 200)


def test_a_simulation_says_when_a_real_call_would_not_reach_the_rules(server):
    name, stranger = server.publish(), server.account("agent")
    simulated(server, skill=name, agent=stranger.name).shows(f"{stranger.name} has no grant on {name}.")

"""Rules, approvals and consents in a browser."""

import pytest
from playwright.sync_api import expect as expect_that

from tests.harness import unique
from tests.harness.browser import press, shows, snap
from tests.harness.clients import expect, id_of, writing

pytestmark = pytest.mark.same_when_scaled

PRICED = {"type": "object", "properties": {"price": {"type": "number"}}}


def test_security_fills_in_a_rule_replays_it_and_simulates_a_call(server, browse):
    name, rule, page = server.publish(input_schema=PRICED), unique("rule"), browse(server.security)
    for price in (50, 150, 250):
        server.agent.call(name, {"price": price})
    page.goto("/admin/policies/rule/")
    page.locator("details.sw-card").evaluate("details => details.open = true")
    snap(page, "rules")
    press(page, "Approval above an amount")
    for field, text in {"name": rule, "field": "price", "threshold": "100", "skills": name}.items():
        page.fill(f"#id_{field}", text)
    page.select_option("#id_mode", "observe")
    press(page, "Replay on recorded calls")
    shows(page, "held for approval\t2", "does not apply\t1")
    snap(page, "rule-replay")
    expect(server.security.api("GET", f"/policies/{rule}"), 404)
    press(page, "Save")
    press(page, "Enforce")
    press(page, "Enforce")
    press(page, "Edit")
    page.fill("#id_threshold", "200")
    press(page, "Save")
    shows(page, "price is above 200.")
    snap(page, "rule")
    assert [server.agent.call(name, {"price": price}).status_code for price in (150, 250)] == [200, 202]
    press(page, "The calls that it applied to")
    expect_that(page.locator("#result_list tbody tr")).to_have_count(1)
    snap(page, "calls-of-a-rule")

    server.budget(name, 500)
    page.goto("/admin/policies/rule/")
    press(page, "Simulator")
    page.select_option("#id_skill", name)
    page.select_option("#id_agent", server.agent.name)
    page.fill("#id_input", '{"price": 250}')
    press(page, "Simulate")
    shows(page, "held for approval", "Here input.price = 250.", "within budget")
    snap(page, "simulator")


def test_a_mistake_in_cel_is_shown_at_its_field_and_nothing_typed_is_lost(server, browse):
    page, rule = browse(server.security), unique("rule")
    page.goto("/admin/policies/rule/add/")
    expect_that(page.locator("#id_max")).to_be_hidden()
    page.select_option("#id_effect", "budget")
    for field, text in {"name": rule, "when": "user.acess_level == '<b>'", "max": "500", "skills": "no_such"}.items():
        page.fill(f"#id_{field}", text)
    press(page, "Save")
    expect_that(page.locator("#id_when_error")).to_contain_text("Use user.access_level.")
    snap(page, "rule-mistake")
    page.fill("#id_when", "user.access_level == '<b>'")
    press(page, "Save")
    shows(page, "Budget: 500 in 1 day for each user", "'<b>'", "No skill is named no_such.")
    press(page, "Edit as CEL")
    press(page, "Save")
    assert len(server.security.get("/events", target=rule)["results"]) == 1

    page.goto("/admin/policies/rule/")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export YAML").click()
    press(page, "Load YAML")
    page.set_input_files("#id_file", download.value.path())
    press(page, "Load")
    shows(page, "The file is loaded", rule)
    snap(page, "rules-loaded")


def test_an_owner_approves_a_call_from_the_inbox(own_server, upstream, browse):
    server, route = own_server(), upstream.route()
    name, given = (
        server.publish(execution=writing(route.url)),
        {"to": "<i>李雷</i>", "file": "a\u202etxt.exe", "price": 900},
    )
    server.rule(name, "require_approval", message="It is dear.")
    call_id = id_of(expect(server.agent.call(name, given, user="u1"), 202))
    shows(browse(server.author), "Nothing is waiting for you.")
    page = browse(server.owner)
    shows(page, "<i>李雷</i>")
    snap(page, "inbox-held")
    press(page, "Approve or reject")
    shows(page, "It is dear.", "a\\u202etxt.exe")
    snap(page, "decide")
    page.get_by_label("Approve", exact=True).check()
    press(page, "Decide")
    shows(page, "Nothing is waiting for you.")
    expect(server.agent.collect(call_id), 200)
    assert [heard.json for heard in route.heard] == [given]
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    shows(page, "held for approval", server.owner.name)
    snap(page, "call-approved")


def test_an_end_user_follows_the_link_consents_and_revokes(server, browse):
    user, agent = unique("user"), server.account("agent", user_source="token")
    person = server.account(user=user, signs_in=True)
    name, other = (
        server.publish(title=title, security_requirements=[{"user_consent": scope}])
        for title, scope in (("发送<b>邮件", "mail"), ("Read the calendar", "calendar"))
    )
    for skill in (name, other):
        server.grant(skill, agent)
    server.rule(server.publish(), when="!(input.to in consent.constraints.recipients)")
    link = expect(agent.call(name), 403, "CONSENT_REQUIRED")["error"]["details"][0]["url"]
    page = browse(person, at=link, viewport={"width": 420, "height": 800})
    shows(page, f"{agent.name} asks for your consent", "发送<b>邮件")
    expect_that(page.get_by_label("People it may write to")).to_have_count(0)
    server.rule(name, when="has(input.to) && !(input.to in consent.constraints.recipients)", agents=[agent.name])
    page.reload()
    page.get_by_label("People it may write to").fill("a@example.com；b@example.com")
    snap(page, "consent-asked")
    press(page, "Allow")
    (consent,) = agent.get("/consents", user=user)["results"]
    assert (consent["scopes"], consent["constraints"]) == (["mail"], {"recipients": ["a@example.com", "b@example.com"]})
    token = agent.get(f"/consents/{consent['id']}/token")["token"]
    assert [agent.call(skill, token=token).status_code for skill in (name, other)] == [200, 403]
    snap(page, "consent-given")
    press(page, "Revoke")
    shows(page, "The consent is revoked.", "Nothing.")
    expect(agent.call(name, token=token), 403, "CONSENT_REQUIRED")
    page.goto("/admin/")
    assert "/admin/login/" in page.url
    page.goto("/consents")
    press(page, "Sign out")
    snap(page, "consent-sign-in")


def test_the_consent_page_is_closed_to_agents_and_unlinked_accounts(server, browse):
    for account in (server.account("agent", user_source="fixed", user="u1", signs_in=True), server.security):
        page = browse(account, at="/consents")
        shows(page, "not linked to an end user")
        expect_that(page.get_by_role("button", name="Allow")).to_have_count(0)


def test_an_admin_records_a_consent_and_erases_its_user(server, browse):
    page, user = browse(server.admin), unique("user")
    name = server.publish(security_requirements=[{"user_consent": "mail"}])
    page.goto("/admin/policies/consent/add/")
    page.fill("#id_user", user)
    page.select_option("#id_agent", server.agent.name)
    page.fill("#id_scopes", "mail")
    press(page, "Save")
    expect(server.agent.call(name, token=page.inner_text("#token")), 200)
    press(page, f"{user} → {server.agent.name}")
    snap(page, "consent")
    page.goto("/admin/policies/enduser/")
    press(page, "Erase a user by id")
    page.fill("#id_user_id", user)
    press(page, "Erase")
    shows(page, "Consents: 1. Calls' payloads: 1.")
    page.goto("/admin/policies/auditevent/")
    snap(page, "events")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export all as CSV").click()
    assert f'"end_user.erased","{user}"' in download.value.path().read_text()

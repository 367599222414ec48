"""Reviews and rollouts as people go through them in Chromium."""

import pytest
import yaml
from playwright.sync_api import expect as expect_page

from skills_app.contracts.buckets import is_covered
from tests.harness import eventually
from tests.harness.browser import open_row, press, shows, snap, upload
from tests.harness.clients import expect, writing
from tests.harness.releasing import draft, releasable, two_active
from tests.harness.upstream import Reply

pytestmark = pytest.mark.same_when_scaled

CITY = {"type": "string", "description": "城市的名称。", "minLength": 1}


def served(server, name, user):
    return expect(server.agent.call(name, {"city": "北京"}, user=user), 200)["execution_metadata"]["skill_version"]


def from_inbox(page, task):
    eventually(lambda: page.goto("/admin/") and page.get_by_role("link", name=task).count())
    expect_page(page.locator("#nav-sidebar").get_by_role("link", name="Dashboard")).to_contain_text("1")
    press(page, task)


def drag_slider(page, percent):
    slider, box = page.locator("[type=range]"), page.locator("[name=traffic_ratio]")
    area = slider.bounding_box()
    x, y = area["x"] + 6, area["y"] + area["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    while float(box.input_value()) < percent:
        x += area["width"] / 200
        assert x < area["x"] + area["width"], "The number box does not follow the slider."
        page.mouse.move(x, y)
    page.mouse.up()


def test_a_change_is_uploaded_reviewed_staged_given_30_percent_and_rolled_back(own_server, upstream, browse):
    server = own_server(GATE_HOLD="1s", GATE_MIN_CALLS=3)
    name, schema = "air_quality", {"type": "object", "required": ["city"], "properties": {"city": CITY}}
    draft(server, upstream.route().url, name, title="空气质量", input_schema=schema).active()
    served(server, name, "王芳")
    author, security, owner = (browse(account) for account in (server.author, server.security, server.owner))

    author.goto("/admin/skills_app/skill/add/")
    change = {"version": "1.1.0", "title": "空气质量", "input_schema": schema}
    route = upstream.route()
    upload(author, yaml.safe_dump(releasable(route.url, name, execution=writing(route.url), **change)))
    shows(author, "Security's approval, to enter staging.")
    snap(author, "story-1-registered")
    press(author, "Ask for review")
    shows(author, "is in security's inbox")

    from_inbox(security, "Give the security review")
    shows(security, "privilege", "sends_email", server.agent.name)
    snap(security, "story-2-security-review")
    press(security, "Approve")
    shows(security, "You approved air_quality@1.1.0.")

    from_inbox(author, "Move it to staging")
    press(author, "Move to staging")
    snap(author, "story-3-stage")
    press(author, "Move to staging")
    open_row(owner, "rollout", name)
    snap(owner, "story-4-no-testers")
    press(owner, "Choose testers")
    owner.fill("[name=users]", "王芳，李雷\n")
    snap(owner, "story-5-testers")
    press(owner, "Save")
    assert [served(server, name, user) for user in ("王芳", "李雷", "王芳", "韩梅")] == ["1.1.0"] * 3 + ["1.0.0"]
    expect_page(owner.locator("#traffic tr", has_text="Calls").first.locator("td").last).to_have_text("3")

    from_inbox(owner, "Give the owner's review")
    snap(owner, "story-6-owner-review")
    press(owner, "Approve")
    from_inbox(owner, "Activate it")
    press(owner, "Activate")
    snap(owner, "story-7-activate")
    press(owner, "Activate")
    drag_slider(owner, 30)
    press(owner, "Apply")
    shows(owner, "1.1.0 now gets 30% of users.", "1.0.0 for 70% of users")

    got = {user: served(server, name, user) for user in (f"u{number}" for number in range(40))}
    inside = [user for user, number in got.items() if number == "1.1.0"]
    assert inside == [user for user in got if is_covered(name, "1.1.0", user, 0.3)]
    expect_page(owner.locator("#traffic tr", has_text="Calls").first).to_contain_text(str(len(inside)))
    owner.fill("[name=user]", inside[0])
    owner.get_by_role("button", name="Look up").click()
    expect_page(owner.locator("#route")).to_contain_text("gets 1.1.0")
    owner.get_by_role("link", name="Change the gate").scroll_into_view_if_needed()
    for control in ("Roll back", "Switch off"):
        expect_page(owner.get_by_role("link", name=control)).to_be_in_viewport()
    snap(owner, "story-8-rollout")

    press(owner, "Roll back 1.1.0")
    shows(owner, "its users go back to 1.0.0")
    owner.fill("[name=reason]", "邮件发错了。")
    snap(owner, "story-9-rollback")
    press(owner, "Roll back")
    shows(owner, "air_quality@1.1.0 is rolled back.", "邮件发错了。")
    snap(owner, "story-10-rolled-back")
    assert served(server, name, inside[0]) == "1.0.0"


def test_a_share_that_someone_moved_meanwhile_is_not_overwritten(server, upstream, browse):
    version, page = two_active(server, upstream), browse(server.owner)
    open_row(page, "rollout", version.name)
    page.fill("[name=traffic_ratio]", "50")
    version.rollout(traffic_ratio=0.05)
    shows(page, "The rollout has moved since")
    assert page.input_value("[type=range]") == "50"
    press(page, "Apply")
    snap(page, "share-stale")
    assert (version.rollout()["traffic_ratio"], page.input_value("[name=traffic_ratio]")) == (0.05, "5")
    page.fill("[name=traffic_ratio]", "12.5")
    press(page, "Apply")
    assert version.rollout()["traffic_ratio"] == 0.125


def test_an_owner_sets_the_gate_a_ramp_and_overrides_and_uses_the_kill_switch(server, upstream, browse):
    version, page = two_active(server, upstream), browse(server.owner)
    open_row(page, "rollout", version.name)
    press(page, "Change the gate")
    page.fill("[name=hold_0]", "2")
    page.select_option("[name=hold_1]", "h")
    page.fill("[name=success_rate]", "99.5")
    page.fill("[name=p95_ms]", "800")
    snap(page, "gate")
    press(page, "Save")
    assert version.rollout()["gate"] == {"hold": "2h", "min_calls": 20, "success_rate": 0.995, "p95_ms": 800}

    press(page, "Start a ramp")
    page.fill("[name=steps]", "50, 10")
    press(page, "Start a ramp")
    assert version.rollout()["ramp"] is None
    snap(page, "ramp-refused")
    page.fill("[name=steps]", "１０％，50%、100")
    press(page, "Start a ramp")
    shows(page, "10% → 50% → 100%")
    press(page, "Stop the ramp")
    assert version.rollout()["ramp"] is None

    press(page, "Switch off")
    press(page, "Switch off")
    expect(server.agent.call(version.name), 410, "SKILL_DISABLED")
    snap(page, "switched-off")
    press(page, "Switch on")
    press(page, "Switch on")
    expect(server.agent.call(version.name), 200)

    press(page, "1.1.0")
    press(page, "Override settings")
    page.fill("[name=timeout_ms]", "2500")
    press(page, "Save")
    assert version.read()["overrides"] == {"timeout_ms": 2500}


def test_a_reviewer_reads_again_what_changed_and_gives_a_reason_to_reject(server, upstream, browse):
    version, page = draft(server, upstream.route().url), browse(server.security)
    open_row(page, "version", version.name, str(version))
    press(page, "Review")
    draft(server, upstream.route().url, version.name, description="Changed while it was being read.")
    press(page, "Approve")
    shows(page, "Changed while it was being read.")
    snap(page, "review-stale")
    assert version.read()["reviews"] == []
    page.get_by_role("button", name="Reject").click()
    expect_page(page.locator("[name=comment]:invalid")).to_be_focused()
    page.fill("[name=comment]", "请说明用途。")
    press(page, "Reject")
    author = browse(server.author, at="/admin/?all")
    expect_page(author.locator("#inbox tr", has_text=str(version))).to_contain_text("请说明用途。")


def test_stopping_a_skill_that_another_needs_warns_first(server, upstream, browse):
    needed = draft(server, upstream.route().url).active()
    needing = draft(server, upstream.route().url, dependencies=[{"name": needed.name, "version": ">=1.0.0"}]).active()
    page = browse(server.owner)
    for screen, link, button in (
        ("rollout", needed.name, "Switch off"),
        ("rollout", needed.name, "Roll back 1.0.0"),
        ("version", str(needed), "Deactivate"),
    ):
        open_row(page, screen, needed.name, link)
        press(page, button)
        shows(page, str(needing))
    snap(page, "deactivate")
    assert needed.read()["status"] == "active"
    press(page, "Deactivate")
    assert needed.read()["status"] == "inactive"


def test_security_grants_and_revokes_in_the_matrix(server, browse):
    name, agent, page = server.publish(), server.account("agent"), browse(server.security)
    page.goto(f"/admin/skills_app/accountgrant/matrix/?q={name}&agent={agent.name}")
    press(page, "no")
    press(page, "Grant a right")
    expect(agent.call(name), 200)
    press(page, "All grants")
    snap(page, "grants")
    page.go_back()
    press(page, "call")
    press(page, "Revoke a right")
    expect(agent.call(name), 404, "SKILL_NOT_FOUND")


def test_try_it_makes_a_real_call_from_a_form(server, upstream, browse):
    route = upstream.route(Reply({"booked": {"seat": "12A"}}))
    properties = {
        "city": CITY,
        "seats": {"type": "integer", "minimum": 1},
        "cabin": {"enum": ["economy", "business"]},
        "refundable": {"type": "boolean"},
        "meals": {"type": "array", "items": {"type": "string"}},
        "contact": {"type": "object", "properties": {"phone": {"type": "string", "maxLength": 20}}},
    }
    schema = {"type": "object", "required": ["city"], "properties": properties}
    version = draft(server, route.url, input_schema=schema, execution=writing(route.url)).active()
    page, probes = browse(server.author), len(route.heard)
    open_row(page, "version", version.name, str(version))
    press(page, "Try it")
    page.get_by_label("seats").fill("0")
    press(page, "Call")
    shows(page, "VALIDATION_FAILED", "at least 1")
    for label, typed in {"city": "北京", "seats": "２", "meals": "素食\n茶\n", "phone": "007"}.items():
        page.get_by_label(label).fill(typed)
    page.get_by_label("cabin").select_option("business")
    page.get_by_label("refundable").select_option("false")
    press(page, "Call")
    shows(page, "Nothing was sent.")
    assert len(route.heard) == probes
    page.uncheck("[name=dry_run]")
    press(page, "Call")
    shows(page, "12A")
    snap(page, "try-it")
    sent = {"city": "北京", "seats": 2, "cabin": "business", "refundable": False, "meals": ["素食", "茶"]}
    assert [heard.json for heard in route.heard[probes:]] == [sent | {"contact": {"phone": "007"}}]
    press(page, "Its record")
    shows(page, "200 succeeded", server.author.name)

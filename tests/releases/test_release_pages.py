"""Reviews and rollouts as people go through them in the admin."""

import lxml.html
import pytest
import yaml

from skills_app.stats.buckets import is_covered
from tests.harness import eventually
from tests.harness.clients import expect, writing
from tests.harness.pages import text_of, visit
from tests.harness.releasing import draft, releasable, two_active
from tests.harness.upstream import UpstreamReply

CITY = {"type": "string", "description": "城市的名称。", "minLength": 1}


def served(server, name, user):
    return expect(server.agent.call(name, {"city": "北京"}, user=user), 200)["execution_metadata"]["skill_version"]


def from_inbox(page, task):
    eventually(lambda: page.goto("/admin/").controls(task))
    assert page.controls("Dashboard 1", within="#nav-sidebar")
    page.press(task)


def calls_shown(page):
    """For each version on a rollout's page."""
    (row,) = page.reload().root.xpath("//*[@id='traffic']//tr[normalize-space(*[1])='Calls']")
    return [text_of(cell) for cell in row[1:]]


@pytest.mark.slow
def test_a_change_is_uploaded_reviewed_staged_given_30_percent_and_rolled_back(own_server, upstream):
    server = own_server(GATE_HOLD="1s", GATE_MIN_CALLS=3)
    name, schema = "air_quality", {"type": "object", "required": ["city"], "properties": {"city": CITY}}
    draft(server, upstream.route().url, name, title="空气质量", input_schema=schema).active()
    served(server, name, "王芳")
    author, security, owner = (visit(account) for account in (server.author, server.security, server.owner))

    author.goto("/admin/skills_app/skill/add/")
    change = {"version": "1.1.0", "title": "空气质量", "input_schema": schema}
    route = upstream.route()
    author.upload(yaml.safe_dump(releasable(route.url, name, execution=writing(route.url), **change)))
    author.shows("Security's approval, to enter staging.")
    author.press("Ask for review")
    author.shows("is in security's inbox")

    from_inbox(security, "Give the security review")
    security.shows("privilege", "sends_email", server.agent.name)
    security.press("Approve")
    security.shows("You approved air_quality@1.1.0.")

    from_inbox(author, "Move it to staging")
    author.press("Move to staging")
    author.press("Move to staging")
    owner.open_row("rollout", name)
    owner.press("Choose testers")
    owner.fill(users="王芳，李雷\n")
    owner.press("Save")
    assert [served(server, name, user) for user in ("王芳", "李雷", "王芳", "韩梅")] == ["1.1.0"] * 3 + ["1.0.0"]
    eventually(lambda: calls_shown(owner)[-1] == "3")

    from_inbox(owner, "Give the owner's review")
    owner.press("Approve")
    from_inbox(owner, "Activate it")
    owner.press("Activate")
    owner.press("Activate")
    owner.fill(traffic_ratio="30")
    owner.press("Apply")
    owner.shows("30% of users get air_quality@1.1.0.", "1.0.0 for 70% of users")

    got = {user: served(server, name, user) for user in (f"u{number}" for number in range(40))}
    inside = [user for user, number in got.items() if number == "1.1.0"]
    assert inside == [user for user in got if is_covered(name, "1.1.0", user, 0.3)]
    eventually(lambda: str(len(inside)) in calls_shown(owner))
    look_up = owner.one("form[hx-target='#route']").get("hx-get")
    assert "gets 1.1.0" in text_of(lxml.html.fromstring(owner.fetch(f"{look_up}?user={inside[0]}").text))

    owner.press("Roll back 1.1.0")
    owner.shows("100% of users get air_quality@1.0.0.")
    owner.fill(reason="邮件发错了。")
    owner.press("Roll back")
    owner.shows("air_quality@1.1.0 is rolled back.", "邮件发错了。")
    assert served(server, name, inside[0]) == "1.0.0"


def test_an_owner_sets_the_gate_a_ramp_and_overrides_and_uses_the_kill_switch(server, upstream):
    version, page = two_active(server, upstream), visit(server.owner)
    page.open_row("rollout", version.name)
    page.press("Change the gate")
    page.fill(hold_0="2", hold_1="h", success_rate="99.5", p95_ms="800")
    page.press("Save")
    assert version.rollout()["gate"] == {
        "hold": "2h",
        "min_calls": 20,
        "success_rate": 0.995,
        "p95_ms": 800,
        "max_differing": None,
    }

    page.press("Start a ramp")
    page.fill(steps="50, 10")
    page.press("Start a ramp")
    assert version.rollout()["ramp"] is None
    page.fill(steps="１０％，50%、100")
    page.press("Start a ramp")
    page.shows("10% → 50% → 100%")
    page.press("Stop the ramp")
    assert version.rollout()["ramp"] is None

    page.press("Switch off")
    page.press("Switch off")
    expect(server.agent.call(version.name), 410, "SKILL_DISABLED")
    page.press("Switch on")
    page.press("Switch on")
    expect(server.agent.call(version.name), 200)

    page.press("1.1.0")
    page.press("Override settings")
    page.fill(timeout_ms="2500")
    page.press("Save")
    assert version.read()["overrides"] == {"timeout_ms": 2500}


def test_a_reviewer_reads_again_what_changed_and_gives_a_reason_to_reject(server, upstream):
    version, page = draft(server, upstream.route().url), visit(server.security)
    page.open_row("version", version.name, str(version))
    page.press("Review")
    draft(server, upstream.route().url, version.name, description="Changed while it was being read.")
    page.press("Approve")
    page.shows("Changed while it was being read.")
    assert version.read()["reviews"] == []
    page.fill(comment="请说明用途。")
    page.press("Reject")
    author = visit(server.author, at="/admin/?all")
    assert "请说明用途。" in next(text for text in map(text_of, author.all("#inbox tr")) if str(version) in text)


def test_stopping_a_skill_that_another_needs_warns_first(server, upstream):
    needed = draft(server, upstream.route().url).active()
    needing = draft(server, upstream.route().url, dependencies=[{"name": needed.name, "version": ">=1.0.0"}]).active()
    page = visit(server.owner)
    for screen, link, button in (
        ("rollout", needed.name, "Switch off"),
        ("rollout", needed.name, "Roll back 1.0.0"),
        ("version", str(needed), "Deactivate"),
    ):
        page.open_row(screen, needed.name, link)
        page.press(button)
        page.shows(str(needing))
    assert needed.read()["status"] == "active"
    page.press("Deactivate")
    assert needed.read()["status"] == "inactive"


def test_security_grants_and_revokes_in_the_matrix(server):
    name, agent, page = server.publish(), server.account("agent"), visit(server.security)
    matrix = f"/admin/skills_app/accountgrant/matrix/?q={name}&agent={agent.name}"
    page.goto(matrix).press("no")
    page.press("Grant a right")
    expect(agent.call(name), 200)
    page.press("All grants")
    page.goto(matrix).press("call")
    page.press("Revoke a right")
    expect(agent.call(name), 404, "SKILL_NOT_FOUND")


def test_try_it_makes_a_real_call_from_a_form(server, upstream):
    route = upstream.route(UpstreamReply({"booked": {"seat": "12A"}}))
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
    page, probes = visit(server.author), len(route.heard)
    page.open_row("version", version.name, str(version))
    page.press("Try it")
    page.field("seats").value = "0"
    page.press("Call")
    page.shows("VALIDATION_FAILED", "at least 1")
    for label, typed in {"city": "北京", "seats": "２", "meals": "素食\n茶\n", "contact.phone": "007"}.items():
        page.field(label).value = typed
    page.fill(cabin="business", refundable="false")
    page.press("Call")
    page.shows("Nothing was sent.")
    assert len(route.heard) == probes
    page.check("dry_run", False)
    page.press("Call")
    page.shows("12A")
    sent = {"city": "北京", "seats": 2, "cabin": "business", "refundable": False, "meals": ["素食", "茶"]}
    assert [heard.json for heard in route.heard[probes:]] == [sent | {"contact": {"phone": "007"}}]
    page.press("Its record")
    page.shows("200 succeeded", server.author.name)

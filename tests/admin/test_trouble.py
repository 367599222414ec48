"""Trouble shows on the dashboard and on a skill's and a call's pages, with its cause and without payloads."""

import pytest

from tests.harness import browser, eventually, unique
from tests.harness.clients import DRY_RUN, expect, id_of, object_schema, reading
from tests.harness.pages import text_of, visit
from tests.harness.releasing import draft, two_active
from tests.harness.upstream import UpstreamReply, hang_up

pytestmark = pytest.mark.slow
PRIVATE = "a-private-text"


@pytest.fixture
def server(own_server):
    """Each test has its own, since the dashboard lists only the first few of each kind."""
    return own_server()


def answering(server, upstream, *replies, **execution):
    return server.publish(execution=reading(upstream.route(*replies).url, **execution))


def failure(status):
    return UpstreamReply({"message": PRIVATE}, status)


@pytest.mark.both_modes
def test_a_skill_whose_upstream_refuses_most_calls_stands_out_until_it_recovers(server, upstream):
    words = {429: "own rate limit", 403: "does not permit this", 404: "found nothing there"}
    replies = {status: [UpstreamReply()] * 2 + [failure(status)] * 48 + [UpstreamReply()] for status in words}
    names = {status: answering(server, upstream, *replies[status]) for status in words}
    ordinary = answering(server, upstream, *[UpstreamReply(), UpstreamReply(), UpstreamReply(), failure(404)] * 13)
    for name in [*names.values(), ordinary] * 50:
        server.agent.call(name)
    server.until_chained()
    page = visit(server.owner)
    assert [each.get("id") for each in page.all(".sw-page > section")][:3] == ["overview", "trouble", "inbox"]
    assert "156 Failed" in page.text("#overview")
    assert ordinary not in page.text("#trouble")
    for status, name in names.items():
        assert f"{name} 1.0.0 failed 48 of its latest 50 calls The upstream answered {status}." in page.text("#trouble")
    for status, name in names.items():
        assert page.goto(f"/admin/skills_app/skill/?q={name}").listed()[0].endswith("failing")
        page.press(name)
        assert words[status] in page.text("[data-failing]")
        assert PRIVATE not in page.source
    for _ in range(10):
        expect(server.agent.call(names[404]), 200)
    assert names[404] not in page.goto("/admin/").text("#trouble")


def test_a_calls_page_and_record_give_an_owner_its_cause(server, upstream):
    page = visit(server.owner)
    for status, strategy, cause in [
        (503, "return_empty", "The upstream answered 503. The fault is at the upstream"),
        (401, "return_error", "The upstream answered 401. Our credential was refused."),
        (403, "return_error", "The upstream answered 403. The upstream does not permit this."),
    ]:
        call_id = id_of(
            server.agent.call(answering(server, upstream, failure(status), fallback_strategy=strategy)).json()
        )
        assert cause in page.open_call(call_id).text("#verdict")
        assert cause in server.owner.get(f"/calls/{call_id}")["cause"]
        assert PRIVATE not in page.source


def test_a_ramps_rollback_waits_for_its_owner_and_leads_the_rollout_page(server, upstream):
    version = two_active(server, upstream, failure(401))
    draft(server, upstream.route().url, version.name, version="1.2.0").staged()
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1h"})
    eventually(lambda: [server.agent.call(version.name, user=unique("u")), version.read()["status"]][1] == "inactive")
    page = visit(server.owner)
    assert text_of(page.all("#inbox a")[0]) == "See why its ramp rolled back"
    page.press("See why its ramp rolled back")
    assert page.all(".sw-page .sw-card")[0].get("id") == "rolled-back"
    assert "Our credential was refused." in page.text("#rolled-back")
    server.force(version.name, "1.2.0")
    assert page.goto("/admin/").controls("See why its ramp rolled back") == []


def test_who_switched_a_skill_off_and_why_shows_wherever_an_owner_looks(server):
    name, page = server.publish(), visit(server.owner)
    server.security.do("PATCH", f"/skills/{name}", {"enabled": False, "reason": "泄露了数据。"})
    facts = f"{name} was switched off by {server.security.name}", "泄露了数据。"
    page.reload().shows(*facts)
    for model, link in (("version", f"{name}@1.0.0"), ("rollout", name), ("skill", name)):
        page.open_row(model, name, link)
        page.shows(*facts)
    page.press("Switch on")
    page.shows(*facts)


def test_the_dashboard_follows_a_version_through_its_reviews_and_its_wait_for_the_gate(server, upstream):
    version, page = draft(server, upstream.route().url), visit(server.admin)

    def row(section="inbox"):
        rows = map(text_of, page.goto("/admin/?all").all(f"#{section} tr"))
        return "".join(text for text in rows if str(version) in text)

    assert row() == ""
    server.author.do("POST", f"{version.path}/review-request")
    assert "Give the security review" in row()
    version.secured()
    assert "Move it to staging" in row()
    version.staged()
    assert "Give the owner's review" in row()
    version.rollout(gate={"min_calls": 7}, reason="It is quiet.")
    version.review(server.owner, "owner")
    assert (row(), "0 of the 7 successful calls" in row("gated")) == ("", True)
    assert str(version) in visit(server.owner).text("#gated")
    version.rollout(gate={"min_calls": 0, "hold": "0s"}, reason="It is quiet.")
    assert ("Activate it" in row(), row("gated")) == (True, "")
    version.review(server.security, "security", "reject", comment="It leaks.")
    assert "Take it out of staging" in row()


def test_the_rollout_page_says_when_its_session_has_ended(server, upstream, browse):
    version, page = two_active(server, upstream), browse(server.owner)
    browser.open_row(page, "rollout", version.name)
    server.deployment.sql("DELETE FROM django_session")
    browser.expect(page.locator("#signed-out")).to_be_in_viewport()
    page.fill("[name=user]", "u1")
    with page.expect_response("**/login/**"):
        page.get_by_role("button", name="Look up").click()
    assert page.inner_text("#route") == ""


def test_a_contexts_timeline_marks_dry_runs_and_names_each_user(server):
    name = server.publish()
    server.agent.call(name, user="王芳", headers=DRY_RUN)
    page = visit(server.owner).open_call(id_of(server.agent.call(name, user="李雷").json()))
    assert "dry run 王芳" in page.text("#context")
    assert "李雷" in page.text("#context")


def test_every_error_type_is_listed_with_its_skills(server, upstream):
    names = {
        "UPSTREAM_ERROR": answering(server, upstream, failure(500)),
        "UPSTREAM_REJECTED": answering(server, upstream, failure(400)),
        "RATE_LIMIT_EXCEEDED": answering(server, upstream, failure(429)),
        "NETWORK_ERROR": answering(server, upstream, hang_up),
        "DEGRADED": answering(server, upstream, failure(500), fallback_strategy="return_empty"),
        "NOT_CONFIGURED": server.publish(execution=reading("https://unlisted.example")),
        "VALIDATION_FAILED": server.publish(input_schema=object_schema(["city"])),
        "CONSENT_REQUIRED": server.publish(security_requirements=[{"user_consent": "mail"}]),
        "POLICY_DENIED": server.publish(),
        "SKILL_DISABLED": server.publish(),
    }
    server.rule(names["POLICY_DENIED"])
    server.owner.do("PATCH", f"/skills/{names['SKILL_DISABLED']}", {"enabled": False})
    for name in names.values():
        server.agent.call(name)
    server.until_chained()
    shown = visit(server.owner).text("#error-types")
    assert [code for code, name in names.items() if f"{code} {name}" not in shown] == []

"""Breakers and unknown outcomes in the admin."""

import pytest

from tests.harness import unique
from tests.harness.browser import open_row, press, shows, snap
from tests.harness.clients import expect, id_of, reading, writing
from tests.harness.upstream import Reply, hang_up

pytestmark = pytest.mark.same_when_scaled


def test_an_owner_sees_a_degraded_skill_and_works_its_breaker(server, upstream, browse):
    fallback = server.publish(unique("air_archive"), execution=reading(upstream.route().url))
    route, check = upstream.route(Reply(status=500), Reply(status=500), Reply()), upstream.route(Reply(status=503))
    settings = {"fallback_strategy": {"skill": fallback}, "circuit_breaker": {"consecutive": 2, "probe_every": "1s"}}
    name = server.publish(
        unique("air"), title="空气质量", execution=reading(route.url, health_check=check.url, **settings)
    )
    _, reply = (expect(server.agent.call(name), 200) for _ in range(2))

    page = browse(server.owner, at="/admin/?all=1")
    shows(page, "Degraded skills", "Failures in a row reached 2")
    press(page, f"{name}@1.0.0")
    shows(page, "degraded", "When its health check passes", f"The call goes to {fallback}")
    snap(page, "breaker-open")
    press(page, "Hold the breaker open")
    page.fill("[name=reason]", "<b>供应商维护</b>")
    press(page, "Hold the breaker open")
    shows(page, "Only by hand", "<b>供应商维护</b>")
    for screen in ("skill", "rollout"):
        page.goto(f"/admin/skills_app/{screen}/?q={name}")
        shows(page, "degraded")
        snap(page, f"degraded-{screen}s")

    page.goto(f"/admin/skills_app/call/{id_of(reply)}/change/")
    shows(page, "200 degraded")
    snap(page, "call-degraded")
    press(page, fallback)
    shows(page, "Fallback for")

    open_row(page, "version", name, f"{name}@1.0.0")
    press(page, "Close the breaker")
    press(page, "Close the breaker")
    shows(page, "The breaker is closed.")
    snap(page, "breaker-closed")
    assert expect(server.agent.call(name), 200)["execution_metadata"]["degraded"] is False


def test_an_unknown_outcome_waits_in_its_owners_inbox_until_it_is_settled(own_server, upstream, browse):
    server = own_server()
    name = server.publish("send_email", execution=writing(upstream.route(hang_up).url))
    server.grant(name, server.owner, "release")
    call_id = id_of(expect(server.agent.call(name, {"to": "李雷"}, user="u1"), 502, "OUTCOME_UNKNOWN"))
    for account in (server.author, server.account("owner", signs_in=True)):
        shows(browse(account), "Nothing is waiting for you.")
    shows(browse(server.security), call_id)

    page = browse(server.owner)
    assert page.get_by_role("link", name="Dashboard").first.inner_text().split()[-1] == "1"
    snap(page, "inbox-unknown")
    press(page, "Find out if it took effect")
    shows(page, "may or may not have taken effect", "李雷")
    snap(page, "call-unknown")
    press(page, "Settle")
    page.get_by_label("It took effect").check()
    page.fill("[name=comment]", "It is in the sent folder.")
    snap(page, "settle")
    press(page, "Settle")
    shows(page, f"Settled by {server.owner.name}", "It is in the sent folder.")
    page.goto("/admin/")
    shows(page, "Nothing is waiting for you.")

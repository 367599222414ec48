"""Breakers and unknown outcomes in the admin."""

from tests.harness import unique
from tests.harness.clients import expect, id_of, reading, writing
from tests.harness.pages import visit
from tests.harness.upstream import UpstreamReply, hang_up


def test_an_owner_sees_a_degraded_skill_and_works_its_breaker(server, upstream):
    fallback = server.publish(unique("air_archive"), execution=reading(upstream.route().url))
    route, check = (
        upstream.route(UpstreamReply(status=500), UpstreamReply(status=500), UpstreamReply()),
        upstream.route(UpstreamReply(status=503)),
    )
    settings = {"fallback_strategy": {"skill": fallback}, "circuit_breaker": {"consecutive": 2, "probe_every": "1s"}}
    name = server.publish(
        unique("air"), title="空气质量", execution=reading(route.url, health_check=check.url, **settings)
    )
    _, reply = (expect(server.agent.call(name), 200) for _ in range(2))

    page = visit(server.owner, at="/admin/?all=1")
    page.shows("Degraded skills", "Failures in a row reached 2")
    page.press(f"{name}@1.0.0")
    page.shows("degraded", "When its health check passes", f"The call goes to {fallback}")
    page.press("Hold the breaker open")
    page.fill(reason="<b>供应商维护</b>")
    page.press("Hold the breaker open")
    page.shows("Only by hand", "<b>供应商维护</b>")
    for section in ("skill", "rollout"):
        page.goto(f"/admin/skills_app/{section}/?q={name}")
        page.shows("degraded")

    page.goto(f"/admin/skills_app/call/{id_of(reply)}/change/")
    page.shows("200 degraded")
    page.press(fallback)
    page.shows("Fallback for")

    page.open_row("version", name, f"{name}@1.0.0")
    page.press("Close the breaker")
    page.press("Close the breaker")
    page.shows("The breaker is closed.")
    assert expect(server.agent.call(name), 200)["execution_metadata"]["degraded"] is False


def test_an_unknown_outcome_waits_in_its_owners_inbox_until_it_is_settled(own_server, upstream):
    server = own_server()
    name = server.publish("send_email", execution=writing(upstream.route(hang_up).url))
    server.grant(name, server.owner, "release")
    call_id = id_of(expect(server.agent.call(name, {"to": "李雷"}, user="u1"), 502, "OUTCOME_UNKNOWN"))
    for account in (server.author, server.account("owner", signs_in=True)):
        visit(account).shows("Nothing is waiting for you.")
    visit(server.security).shows(call_id)

    page = visit(server.owner)
    assert page.controls("Dashboard 1", within="#nav-sidebar")
    page.press("Find out if it took effect")
    page.shows("may or may not have taken effect", "李雷")
    page.press("Settle")
    page.check("It took effect")
    page.fill(comment="It is in the sent folder.")
    page.press("Settle")
    page.shows(f"Settled by {server.owner.name}", "It is in the sent folder.")
    page.goto("/admin/")
    page.shows("Nothing is waiting for you.")

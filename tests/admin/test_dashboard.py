"""The dashboard, and a skill's and a call's page."""

import json
import re

import pytest

from tests.harness import unique
from tests.harness.clients import DRY_RUN, expect, id_of, reading
from tests.harness.commands import run
from tests.harness.forms import Session
from tests.harness.pages import text_of, visit
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step

NEEDS_CITY = {"required": ["city"], "properties": {"city": {"type": "string", "description": "城市名"}}}


def listed_results(page):
    return sorted(map(text_of, page.all("#result_list .sw-badge")))


@pytest.mark.both_modes
@pytest.mark.slow
def test_each_chart_leads_to_the_calls_behind_it(own_server, upstream):
    server, route = (
        own_server(),
        upstream.route(UpstreamReply(), UpstreamReply(), UpstreamReply(), UpstreamReply(status=500)),
    )
    name = server.publish(input_schema=NEEDS_CITY, execution=reading(route.url, max_retries=0))
    for given in [{"city": "a"}] * 4 + [{}] * 2:
        server.agent.call(name, given)
    server.agent.call(name, headers=DRY_RUN)
    server.until_chained()
    page, every = visit(server.owner), ["200 succeeded"] * 3 + ["400 VALIDATION_FAILED"] * 2 + ["502 UPSTREAM_ERROR"]
    for label in ("1 hour", "24 hours", "7 days", "30 days"):
        page.goto("/admin/")
        page.press(label)
        page.shows("75%")
        found = []
        for link in page.all(".sw-cells a"):
            page.click(link)
            found += listed_results(page)
        assert sorted(found) == every
    page.goto("/admin/")
    page.press("VALIDATION_FAILED")
    assert listed_results(page) == every[3:5]
    page.goto("/admin/?range=30d")
    page.click("#p95 a")
    assert listed_results(page) == every
    assert page.goto("/admin/skills_app/call/?until=1000").status == 200
    page.shows("Nothing matches", "Until: 1970-01-01")


@pytest.mark.slow
def test_a_caller_who_comes_after_fifty_others_is_counted(own_server):
    server = own_server()
    name = server.publish()
    for calls in [2] * 50 + [3]:
        server.grant(name, agent := server.account("agent"))
        for _ in range(calls):
            expect(agent.call(name), 200)
            if calls == 3:
                server.until_chained()
    page = visit(server.owner)
    page.open_row("skill", name)
    assert re.search(rf"{agent.name}\s*3", page.text("#callers"))


@pytest.mark.both_modes
def test_a_skills_page_has_its_contract_neighbours_rules_use_and_a_curl_line_that_works(server, upstream):
    route = upstream.route(UpstreamReply(headers={"X-Consumed-Resources": '{"tokens": 7}'}))
    execution = reading(route.url)
    name = server.publish(input_schema=NEEDS_CITY, execution=execution, dependencies=[{"name": "calculate"}])
    workflow, rule = server.publish(execution=flow(step(name, city="a"))), server.rule(name, when="input.city == 'x'")
    for given in ({"city": "a"}, {"city": "b"}, {"city": 1}, {}):
        server.agent.call(name, given)
    server.until_chained()
    page = visit(server.author)
    page.open_row("skill", name)
    wanted = {"contract": "城市名", "dependencies": f"calculate.*{workflow}", "rules": rule, "consumed": r"tokens\s*14"}
    wanted |= {"callers": rf"{server.agent.name}\s*4", "invalid-fields": r"city\s*2"}
    for part, pattern in wanted.items():
        assert re.search(pattern, page.text(f"#{part}"), re.DOTALL), part
    line = page.one("#curl").text_content().replace("YOUR_API_KEY", server.agent.key)
    pasted = run("sh", "-c", line)
    assert json.loads(pasted.stdout)["data"] == {"ok": True}


@pytest.mark.both_modes
def test_a_calls_page_gives_the_verdict_attempts_deciding_rule_and_context(server, upstream):
    route, context, user = upstream.route(UpstreamReply(status=503), UpstreamReply()), unique("task"), unique("用户")
    name = server.publish(execution=reading(route.url, max_retries=1))
    rule = server.rule(name, when="has(input.bad)")
    calls = [
        id_of(server.agent.call(name, given, context=context, user=user).json()) for given in ({}, {"bad": "marker"})
    ]
    page = visit(server.author)
    for term, count in ((context, 2), (user, 2), (calls[1], 1)):
        page.goto("/admin/skills_app/call/")
        page.fill(q=f" {term} ")
        page.press("Search")
        assert len(listed_results(page)) == count
    page.click("#result_list tbody a")
    page.shows("Refused by a rule.", f"The rule that decided: {rule}", "has(input.bad)")
    assert "marker" not in page.source
    page.click("#context .sw-bars a")
    assert re.search(r"Attempt 1\s+failed.*Attempt 2\s+\d+ ms", page.text("#stages"), re.DOTALL)
    page.shows("It succeeded.")


@pytest.mark.both_modes
def test_calls_are_paged_without_being_counted(server):
    name, session = server.publish(), Session(server.author)
    server.agent.at_once(6, lambda client: [client.call(name) for _ in range(17)])
    pages = [session.get("skills_app/call/", {"skill_name": name, "p": number}).text for number in (1, 2, 3)]
    assert [(text.count("200 succeeded"), ">Next<" in text) for text in pages] == [(50, True), (50, True), (2, False)]
    for wrong in ({"p": 4}, {"since": "today"}, {"until": "9" * 30}):
        assert session.get("skills_app/call/", {"skill_name": name, **wrong}).status_code == 302

"""The dashboard, a skill's and a call's page, the keyboard and phones, and the queries that pages make."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect as expect_page

from tests.conftest import serving
from tests.harness import eventually, unique
from tests.harness.browser import open_row, press, shows, snap
from tests.harness.clients import DRY_RUN, expect, id_of, reading
from tests.harness.deployment import clean_environment
from tests.harness.forms import Session
from tests.harness.inspection import axe_findings
from tests.harness.releasing import draft, two_active
from tests.harness.showcase import Showcase
from tests.harness.upstream import Reply
from tests.harness.workflows import flow, step

NEEDS_CITY = {"required": ["city"], "properties": {"city": {"type": "string", "description": "城市名"}}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres, upstream):
    with serving(tmp_path_factory.mktemp("dashboard"), postgres, upstream) as started:
        yield started
        assert "Traceback" not in started.deployment.logs()


def listed_results(page):
    return sorted(page.locator("#result_list .sw-badge").all_inner_texts())


def follow(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def test_each_chart_leads_to_the_calls_behind_it(server, upstream, browse):
    route = upstream.route(Reply(), Reply(), Reply(), Reply(status=500))
    name = server.publish(input_schema=NEEDS_CITY, execution=reading(route.url, max_retries=0))
    for given in [{"city": "a"}] * 4 + [{}] * 2:
        server.agent.call(name, given)
    server.agent.call(name, headers=DRY_RUN)
    server.until_sealed()
    page, every = browse(server.owner), ["200 succeeded"] * 3 + ["400 VALIDATION_FAILED"] * 2 + ["502 UPSTREAM_ERROR"]
    for label in ("1 hour", "24 hours", "7 days", "30 days"):
        page.goto("/admin/")
        press(page, label)
        shows(page, "75%")
        found = []
        for link in page.eval_on_selector_all(".sw-cells a", "links => links.map((link) => link.href)"):
            page.goto(link)
            found += listed_results(page)
        assert sorted(found) == every
    page.goto("/admin/")
    press(page, "VALIDATION_FAILED")
    assert listed_results(page) == every[3:5]
    page.goto("/admin/?range=30d")
    follow(page, "#p95 a")
    assert listed_results(page) == every
    assert page.goto("/admin/skills_app/call/?until=1000").ok
    shows(page, "Nothing matches", "Until: 1970-01-01")


def test_a_caller_who_comes_after_fifty_others_is_counted(own_server, browse):
    server = own_server()
    name = server.publish()
    for calls in [2] * 50 + [3]:
        server.grant(name, agent := server.account("agent"))
        for _ in range(calls):
            expect(agent.call(name), 200)
            if calls == 3:
                server.until_sealed()
    open_row(page := browse(server.owner), "skill", name)
    assert re.search(rf"{agent.name}\s*3", page.inner_text("#callers"))


def test_a_skills_page_has_its_contract_neighbours_rules_use_and_a_curl_line_that_works(server, upstream, browse):
    route = upstream.route(Reply(headers={"X-Consumed-Resources": '{"tokens": 7}'}))
    execution = reading(route.url)
    name = server.publish(input_schema=NEEDS_CITY, execution=execution, dependencies=[{"name": "calculate"}])
    workflow, rule = server.publish(execution=flow(step(name, city="a"))), server.rule(name, when="input.city == 'x'")
    for given in ({"city": "a"}, {"city": "b"}, {"city": 1}, {}):
        server.agent.call(name, given)
    server.until_sealed()
    page = browse(server.author)
    open_row(page, "skill", name)
    wanted = {"contract": "城市名", "dependencies": f"calculate.*{workflow}", "rules": rule, "consumed": r"tokens\s*14"}
    wanted |= {"callers": rf"{server.agent.name}\s*4", "invalid-fields": r"city\s*2"}
    for part, pattern in wanted.items():
        assert re.search(pattern, page.inner_text(f"#{part}"), re.DOTALL), part
    line = page.inner_text("#curl").replace("YOUR_API_KEY", server.agent.key)
    pasted = subprocess.run(["sh", "-c", line], env=clean_environment(), capture_output=True)
    assert json.loads(pasted.stdout)["data"] == {"ok": True}


def test_a_calls_page_gives_the_verdict_attempts_deciding_rule_and_context(server, upstream, browse):
    route, context, user = upstream.route(Reply(status=503), Reply()), unique("task"), unique("用户")
    name = server.publish(execution=reading(route.url, max_retries=1))
    rule = server.rule(name, when="has(input.bad)")
    calls = [
        id_of(server.agent.call(name, given, context=context, user=user).json()) for given in ({}, {"bad": "marker"})
    ]
    page = browse(server.author, timezone_id="Asia/Shanghai")
    for term, count in ((context, 2), (user, 2), (calls[1], 1)):
        page.goto("/admin/skills_app/call/")
        page.fill("[name=q]", f" {term} ")
        press(page, "Search")
        assert len(listed_results(page)) == count
    follow(page, "#result_list tbody a")
    shows(page, "Refused by a rule.", f"The rule that decided: {rule}", "has(input.bad)", "CST")
    assert "marker" not in page.content()
    follow(page, "#context .sw-bars a")
    assert re.search(r"Attempt 1\s+failed.*Attempt 2\s+\d+ ms", page.inner_text("#stages"), re.DOTALL)
    shows(page, "It succeeded.")
    snap(page, "call-with-attempts")


def test_calls_are_paged_without_being_counted(server):
    name, session = server.publish(), Session(server.author)
    server.agent.at_once(6, lambda twin: [twin.call(name) for _ in range(17)])
    pages = [session.get("skills_app/call/", {"skill_name": name, "p": number}).text for number in (1, 2, 3)]
    assert [(text.count("200 succeeded"), ">Next<" in text) for text in pages] == [(50, True), (50, True), (2, False)]
    for wrong in ({"p": 4}, {"since": "today"}, {"until": "9" * 30}):
        assert session.get("skills_app/call/", {"skill_name": name, **wrong}).status_code == 302


def tab_to(page, selector):
    for _ in range(120):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"The keyboard does not reach {selector}.")


def enter(page, selector):
    tab_to(page, selector)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.same_when_scaled
@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_review_and_the_slider_work_by_keyboard(server, upstream, browse, screen):
    asked, moving = draft(server, upstream.route().url).staged(), two_active(server, upstream)
    page = browse(server.owner, **screen)
    snap(page, f"keys-{bool(screen)}-dashboard")
    assert fits(page)
    enter(page, "#inbox [href$='/review/']")
    snap(page, f"keys-{bool(screen)}-review")
    assert (fits(page), axe_findings(page)) == (True, [])
    enter(page, "[value=approve]")
    assert [review["role"] for review in asked.read("/reviews")["results"]].count("owner") == 1

    if screen:
        tab_to(page, "[aria-label=Menu]")
        page.keyboard.press("Enter")
    enter(page, "#nav-sidebar a[href$='/rollout/']")
    tab_to(page, "[name=q]")
    page.keyboard.type(moving.name)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert fits(page)
    enter(page, "#result_list tbody a")
    tab_to(page, "[type=range]")
    for key in ["ArrowRight"] * 6 + ["ArrowLeft"]:
        page.keyboard.press(key)
    snap(page, f"keys-{bool(screen)}-slider")
    assert (fits(page), axe_findings(page)) == (True, [])
    enter(page, ".sw-slider button")
    assert moving.read()["traffic_ratio"] == 0.05


@pytest.mark.same_when_scaled
def test_a_reader_chooses_language_and_theme_and_signs_out(server, browse):
    page = browse(server.author)
    for key in ("[x-on\\:click*=dark]", "[value=zh-hans]"):
        if not page.is_visible(key):
            tab_to(page, ".sw-account summary")
            page.keyboard.press("Enter")
        page.click(key)
    shows(page, "我的待办")
    page.click(".sw-account summary")
    snap(page, "account-menu")
    assert axe_findings(page) == []
    page.get_by_role("button", name="退出登录").click()
    shows(page, "登录 Skillward")
    expect_page(page.locator("html")).to_have_class("dark")
    assert axe_findings(page) == []
    page.evaluate("document.querySelector('h1').style.color = '#222'")
    assert axe_findings(page)[0].startswith("color-contrast")


QUERIES = {"admin": 31, "skill": 21, "rollout": 20, "accountgrant": 20}
QUERIES |= dict.fromkeys(("account", "auditevent", "call", "destination", "enduser", "group"), 19)
QUERIES |= dict.fromkeys(("alert", "apikey", "channel", "consent", "import", "rule", "tag", "version"), 18)


def test_the_dashboard_and_each_list_make_as_many_queries_however_much_there_is(own_server, upstream):
    server = own_server()
    Showcase(server, upstream)
    eventually(lambda: server.deployment.sql("SELECT 1 FROM skills_app_alert WHERE kind = 'call'"))
    lists = [path for path in server.deployment.inside("forms_with_pages") if path.count("/") == 4]
    small = server.deployment.inside("query_counts", "root", ["/admin/?range=24h", *lists])
    server.deployment.inside("copy_skills", 120)
    server.deployment.inside("copy_calls", 2000, 1)
    assert server.deployment.inside("query_counts", "root", list(small)) == small
    assert {path.split("/")[-2]: count for path, count in small.items()} == QUERIES

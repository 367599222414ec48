"""What only a browser can show: scripts, styles, the keyboard and phones."""

import contextlib
import re

import pytest
from playwright.sync_api import expect as expect_page

from tests.harness import free_port
from tests.harness.browser import PHONE, enter, fits, open_row, press, shows, snap, tab_to
from tests.harness.clients import PASSWORD, expect, id_of
from tests.harness.deployment import Deployment
from tests.harness.inspection import axe_findings
from tests.harness.openapi import document, import_document, operation, parameter
from tests.harness.releasing import draft, two_active


@pytest.fixture(scope="module")
def shared_server(servers):
    """One of its own, whose inbox holds only what these tests put there."""
    with servers.serving(None) as started:
        yield started


def test_the_docs_page_lists_both_sides_routes(server, browse):
    page = browse(server.author)
    page.goto("/api/docs")
    expect_page(page.locator('[data-path="/skills/{name}/{version}"]').first).to_be_visible()
    # Swagger UI draws only the visible part of a long list.
    while not page.locator('[data-path="/api/v1/destinations"]').count():
        last = page.locator("[data-path]").last.element_handle()
        last.evaluate("row => row.scrollIntoView()")
        page.wait_for_function("row => row !== [...document.querySelectorAll('[data-path]')].at(-1)", arg=last)
    expect_page(page.locator('[data-path="/api/v1/destinations"]').first).to_be_visible()
    snap(page, "docs")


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


def test_a_share_that_someone_moved_meanwhile_is_not_overwritten(server, upstream, browse):
    version, page = two_active(server, upstream), browse(server.owner)
    open_row(page, "rollout", version.name)
    page.fill("[name=traffic_ratio]", "50")
    version.rollout(traffic_ratio=0.05)
    shows(page, "The rollout has moved since")
    assert page.input_value("[type=range]") == "50"
    press(page, "Apply")
    snap(page, "share-stale")
    assert (version.rollout()["traffic_ratio"], page.input_value("[name=traffic_ratio]")) == (0.05, "50")
    shows(page, "Someone changed this to “5” meanwhile.")
    page.fill("[name=traffic_ratio]", "12.5")
    press(page, "Apply")
    assert version.rollout()["traffic_ratio"] == 0.125


def test_the_rollout_page_follows_the_slider_and_the_calls_and_keeps_its_emergency_controls_in_view(
    server, upstream, browse
):
    version, page = two_active(server, upstream), browse(server.owner)
    open_row(page, "rollout", version.name)
    drag_slider(page, 30)
    press(page, "Apply")
    assert version.rollout()["traffic_ratio"] == 0.3
    users = [f"u{number}" for number in range(40)]
    got = [server.agent.call(version.name, user=user).json()["execution_metadata"]["skill_version"] for user in users]
    expect_page(page.locator("#traffic tr", has_text="Calls").first.locator("td").last).to_have_text(
        str(got.count("1.1.0"))
    )
    page.fill("[name=user]", users[got.index("1.1.0")])
    page.get_by_role("button", name="Look up").click()
    expect_page(page.locator("#route")).to_contain_text("gets 1.1.0")
    page.get_by_role("link", name="Change the gate").scroll_into_view_if_needed()
    for control in ("Roll back", "Switch off"):
        expect_page(page.get_by_role("link", name=control)).to_be_in_viewport()
    snap(page, "rollout")


def test_an_imports_page_unfolds_a_contract_and_ticks_only_the_reads(server, upstream, browse):
    item = {"get": operation("read", parameters=[parameter("limit", kind="integer")]), "post": operation("write")}
    batch, page = import_document(server, document({"/": item}), upstream.route().url, "pets"), browse(server.security)
    page.goto(f"/admin/skills_app/import/{batch['id']}/change/")
    page.get_by_text("The contract made from read").click()
    shows(page, "an integer")
    page.get_by_role("button", name="Only those that read").click()
    assert [page.get_by_label(f"pets_{name}").is_checked() for name in ("read", "write")] == [True, False]


def test_forms_ask_only_for_what_the_choice_needs(server, upstream, browse):
    version, page = draft(server, upstream.route().url), browse(server.security)
    open_row(page, "version", version.name, str(version))
    press(page, "Review")
    page.get_by_role("button", name="Reject").click()
    expect_page(page.locator("[name=comment]:invalid")).to_be_focused()
    page.fill("[name=comment]", "请说明用途。")
    press(page, "Reject")
    assert [review["decision"] for review in version.read()["reviews"]] == ["reject"]

    page.goto("/admin/policies/rule/add/")
    expect_page(page.locator("#id_max")).to_be_hidden()
    page.select_option("#id_effect", "budget")
    expect_page(page.locator("#id_max")).to_be_visible()


def test_times_are_shown_in_the_browsers_zone(server, browse):
    call_id = id_of(expect(server.agent.call(server.publish()), 200))
    page = browse(server.author, timezone_id="Asia/Shanghai")
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    shows(page, "CST")


def test_an_end_user_consents_on_a_phone(server, browse):
    name = server.publish(security_requirements=[{"user_consent": "mail"}])
    link = expect(server.agent.call(name), 403, "CONSENT_REQUIRED")["error"]["details"][0]["url"]
    page = browse(server.account(user="u1", signs_in=True), at=link, **PHONE)
    snap(page, "consent-asked")
    assert (fits(page), axe_findings(page)) == (True, [])
    press(page, "Allow")
    snap(page, "consent-given")
    assert [consent["scopes"] for consent in server.agent.get("/consents", user="u1")["results"]] == [["mail"]]


def test_the_pages_of_a_first_start_are_accessible(tmp_path, browse):
    sign_on = {"OIDC_ISSUER": f"http://127.0.0.1:{free_port()}", "OIDC_CLIENT_ID": "skillward"}
    with contextlib.closing(Deployment(tmp_path, **sign_on)) as deployment:
        link, page = re.search(r"http\S+token=\w+", deployment.start().logs())[0], browse.open(deployment.url)
        page.goto("/admin/")
        shows(page, "Sign in with your organisation")
        snap(page, "sign-in")
        assert axe_findings(page) == []
        page.goto(link)
        for name, typed in {"name": "管理员", "password": PASSWORD, "again": PASSWORD}.items():
            page.fill(f"[name={name}]", typed)
        snap(page, "first-admin")
        assert axe_findings(page) == []
        press(page, "Create and sign in")
        snap(page, "first-dashboard")
        assert axe_findings(page) == []

"""A product owner who has never seen YAML takes a change from the editor to a rollback, in Chromium."""

import time

import pytest

from tests.harness import eventually, unique
from tests.harness.browser import PHONE, enter, fits, open_row, press, shows, snap, tab_to
from tests.harness.clients import object_schema, reading
from tests.harness.inspection import axe_findings
from tests.harness.releasing import draft
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step

CITY = object_schema(["city"], city={"type": "string", "description": "A city."})


def inspect(page, name):
    snap(page, f"{name}-{page.viewport_size['width']}")
    assert (fits(page), axe_findings(page)) == (True, []), name


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_an_owner_shortens_a_timeout_ramps_it_and_finds_out_why_it_rolled_back(own_server, upstream, browse, screen):
    server, route = own_server(GATE_MIN_CALLS=5), upstream.route(lambda *_: time.sleep(0.1) or UpstreamReply())
    examples = [{"input": {"city": "Oslo"}}]
    draft(server, route.url, "weather", input_schema=CITY, examples=examples).active()
    owner = browse(server.owner, **screen)

    open_row(owner, "skill", "weather")
    enter(owner, "a[href$='/revise/']")
    inspect(owner, "editor")
    for field, typed in (("description", "Today's weather in one city."), ("timeout", "0.02")):
        tab_to(owner, f"[name={field}]")
        owner.keyboard.press("Control+A")
        owner.keyboard.type(typed)
    with owner.expect_navigation():
        owner.keyboard.press("Enter")
    shows(owner, "It will be saved as weather@1.1.0.", "What changes from 1.0.0", "Checklist")
    owner.wait_for_selector("#checked:focus")
    inspect(owner, "editor-checked")
    enter(owner, "[value=ask]")
    shows(owner, "weather@1.1.0 is in security's inbox.")

    security = browse(server.security)
    press(security, "Give the security review")
    shows(security, "Today's weather in one city.")
    press(security, "Approve")
    owner.goto("/admin/")
    for button in ("Move it to staging", "Move to staging", "Move to staging"):
        press(owner, button)
    shows(owner, "waits for an owner's review")
    colleague = browse(server.account("owner", signs_in=True))
    press(colleague, "Give the owner's review")
    press(colleague, "Approve")

    owner.goto("/admin/")
    owner.click("#gated a")
    press(owner, "Activate")
    owner.get_by_label("Share of users to start with").fill("50")
    owner.get_by_label("Do not wait").check()
    owner.get_by_label("Reason").fill("It has few calls.")
    shows(owner, "50% of users get weather@1.1.0.")
    inspect(owner, "activate")
    press(owner, "Activate")
    press(owner, "Start a ramp")
    press(owner, "Start a ramp")

    def has_rolled_back():
        server.agent.call("weather", {"city": "Oslo"}, user=unique("user"))
        return server.owner.get("/skills/weather/versions/1.1.0")["status"] == "inactive"

    eventually(has_rolled_back)
    owner.goto("/admin/")
    inspect(owner, "dashboard")
    assert min(cell.bounding_box()["width"] for cell in owner.locator(".sw-cells > *").all()) >= 8
    press(owner, "See why its ramp rolled back")
    shows(owner, "The ramp rolled 1.1.0 back", "It ran out of time. Raise the timeout")
    inspect(owner, "rolled-back")


def test_the_new_pages_fit_a_phone_in_chinese(own_server, upstream, browse):
    server, url = own_server(), upstream.route(UpstreamReply(status=401)).url
    failing = server.publish(input_schema=CITY, execution=reading(url))
    nested = server.publish(execution=flow(step(failing, city="北京")))
    workflow = draft(server, url, execution=flow(step(failing, "first", city="{{ $.input.city }}"), step(nested)))
    for _ in range(3):
        server.agent.call(nested)
    server.until_chained()
    page = browse(server.admin, locale="zh-CN", **PHONE)
    inspect(page, "zh-dashboard")
    open_row(page, "version", workflow.name, str(workflow))
    inspect(page, "zh-workflow")
    open_row(page, "skill", failing)
    inspect(page, "zh-failing")
    press(page, "停用")
    inspect(page, "zh-preview")
    page.goto("/admin/skills_app/call/")
    page.click("#result_list tbody a")
    inspect(page, "zh-call")
    open_row(page, "version", workflow.name, str(workflow))
    page.goto(page.url.replace("/change/", "/revise/"))
    server.author.do("DELETE", workflow.path)
    press(page, "检查改动")
    shows(page, "没有保存任何内容。")
    inspect(page, "zh-deleted")
    page.goto("/admin/skills_app/skill/do/new/")
    page.get_by_label("它只读取").check()
    press(page, "检查改动")
    page.wait_for_selector("#id_name:focus")
    inspect(page, "zh-new-skill")

from playwright.sync_api import expect as expect_page

from tests.conftest import MANIFESTS
from tests.harness import unique
from tests.harness.browser import press, shows, snap, upload
from tests.harness.clients import Account, expect


def test_an_admin_goes_from_an_upload_to_a_recorded_call(server, browse):
    page, name, agent = browse(server.admin), unique("tickets"), unique("agent")
    snap(page, "home")
    text = (MANIFESTS / "flat.skill.yaml").read_text(encoding="utf-8").replace("summarize_tickets", name)
    page.goto("/admin/skills_app/skill/add/")
    upload(page, text.replace("1.2.0", "1.2"))
    shows(page, "skill.yaml:2", "1.0.0")
    snap(page, "upload-refused")
    upload(page, text, **{f"{side}_schema": MANIFESTS / f"schemas/tickets_{side}.json" for side in ("input", "output")})
    shows(page, f"{name}@1.2.0 is registered.", "工单队列")
    press(page, "Force a status")
    page.fill("[name=reason]", "A first try.")
    press(page, "Force a status")
    shows(page, "active 100%", "forced")
    snap(page, "version")

    page.goto("/admin/policies/account/add/")
    page.fill("[name=name]", agent)
    page.check("[value=agent]")
    snap(page, "account-form")
    press(page, "Save")
    press(page, "Issue a key")
    press(page, "Issue a key")
    key = page.inner_text("#new-key")
    press(page, "Done")
    assert key not in page.content()

    page.goto(f"/admin/skills_app/skill/?q={name}")
    press(page, name)
    press(page, "Grant a right")
    page.select_option("[name=account]", agent)
    press(page, "Grant a right")
    caller = Account(server.url, agent, key)
    given = {"queue": "billing", "since": "2026-01-05", "password": "hunter2-hunter2"}
    expect(caller.call(name, given, token=server.consent("u1", "ticket_access", agent=caller)["token"]), 200)
    page.goto(f"/admin/skills_app/call/?q={agent}")
    page.click("#result_list tbody a")
    shows(page, "200 succeeded", "billing", "[REDACTED]", "Validate the output")
    snap(page, "call")

    page.goto(f"/admin/policies/apikey/?q={agent}")
    press(page, key[:10])
    press(page, "Revoke")
    press(page, "Revoke")
    expect(caller.call(name), 401, "UNAUTHENTICATED")


def test_destinations_groups_and_end_users_are_edited_by_form(server, browse):
    page, name = browse(server.admin), unique("form")
    page.goto("/admin/policies/destination/add/")
    page.fill("[name=origin]", "https://Forms.example:443/v1")
    page.fill("[name=env]", "FORMS_URL，FORMS_TOKEN\n")
    page.check(f"[value={server.admin.name}]")
    press(page, "Save")
    shows(page, "Write https://forms.example.")
    page.fill("[name=origin]", "https://forms.example")
    press(page, "Save")
    press(page, "Edit")
    press(page, "Save")
    (saved,) = (row for row in server.admin.get("/destinations")["results"] if "forms.example" in row["origin"])
    assert (saved["env"], saved["developers"]) == (["FORMS_TOKEN", "FORMS_URL"], ["root"])

    page.goto("/admin/auth/group/add/")
    page.fill("[name=name]", name)
    page.check("[value=root]")
    press(page, "Save")
    assert server.admin.get(f"/groups/{name}")["members"] == ["root"]

    page.goto("/admin/policies/enduser/add/")
    page.fill("[name=user_id]", name)
    page.check("[name=internal]")
    press(page, "Save")
    assert server.admin.get(f"/users/{name}")["internal"] is True


def test_an_author_sees_calls_without_payloads_and_no_accounts(server, browse):
    call_id = expect(server.agent.call(server.publish(), {"a": "private"}), 200)["execution_metadata"]["call_id"]
    page = browse(server.author)
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    shows(page, "200 succeeded", "shown to security")
    assert "private" not in page.content()
    assert page.get_by_role("link", name="Accounts").count() == 0
    assert page.goto("/admin/policies/account/").status == 403


def test_a_list_cannot_be_filtered_by_a_hash(server, browse):
    assert browse(server.security).goto("/admin/policies/account/?password__startswith=p").status == 400


def test_the_docs_page_lists_both_sides_routes(server, browse):
    page = browse(server.author)
    page.goto("/api/docs")
    for path in ("/skills/{name}/{version}", "/api/v1/destinations"):
        expect_page(page.locator(f'[data-path="{path}"]').first).to_be_visible()
    snap(page, "docs")

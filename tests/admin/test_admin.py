from tests.conftest import MANIFESTS
from tests.harness import unique
from tests.harness.clients import AccountClient, expect
from tests.harness.pages import visit


def test_an_admin_goes_from_an_upload_to_a_recorded_call(server):
    page, name, agent = visit(server.admin), unique("tickets"), unique("agent")
    text = (MANIFESTS / "flat.skill.yaml").read_text(encoding="utf-8").replace("summarize_tickets", name)
    page.goto("/admin/skills_app/skill/add/")
    page.upload(text.replace("1.2.0", "1.2"))
    page.shows("skill.yaml:2", "1.0.0")
    page.upload(text, **{f"{side}_schema": MANIFESTS / f"schemas/tickets_{side}.json" for side in ("input", "output")})
    page.shows(f"{name}@1.2.0 is registered.", "工单队列")
    page.press("Force a status")
    page.fill(reason="A first try.")
    page.press("Force a status")
    page.shows("active 100%", "forced")

    page.goto("/admin/policies/account/add/")
    page.fill(name=agent)
    page.check("agent")
    page.press("Save")
    page.press("Issue a key")
    page.press("Issue a key")
    key = page.text("#new-key")
    page.press("Done")
    assert key not in page.source

    page.goto(f"/admin/skills_app/skill/?q={name}")
    page.press(name)
    page.press("Grant a right")
    page.fill(account=agent)
    page.press("Grant a right")
    caller = AccountClient(server.url, agent, key)
    given = {"queue": "billing", "since": "2026-01-05"}
    expect(caller.call(name, given, token=server.consent("u1", "ticket_access", agent=caller)["token"]), 200)
    page.goto(f"/admin/skills_app/call/?q={agent}")
    page.click("#result_list tbody a")
    page.shows("200 succeeded", "billing", "Validate the output")

    page.goto(f"/admin/policies/apikey/?q={agent}")
    page.press(key[:10])
    page.press("Revoke")
    page.press("Revoke")
    expect(caller.call(name), 401, "UNAUTHENTICATED")


def test_destinations_groups_and_end_users_are_edited_by_form(server):
    page, name = visit(server.admin), unique("form")
    page.goto("/admin/policies/destination/add/")
    page.fill(origin="https://Forms.example:443/v1", env="FORMS_URL，FORMS_TOKEN\n")
    page.check(server.admin.name)
    page.press("Save")
    page.shows("Write https://forms.example.")
    page.fill(origin="https://forms.example")
    page.press("Save")
    page.press("Edit")
    page.press("Save")
    (saved,) = (
        row for row in server.admin.get("/destinations", limit=1000)["results"] if "forms.example" in row["origin"]
    )
    assert (saved["env"], saved["developers"]) == (["FORMS_TOKEN", "FORMS_URL"], ["root"])

    page.goto("/admin/auth/group/add/")
    page.fill(name=name)
    page.check("root")
    page.press("Save")
    assert server.admin.get(f"/groups/{name}")["members"] == ["root"]

    page.goto("/admin/policies/enduser/add/")
    page.fill(user_id=name)
    page.check("internal")
    page.press("Save")
    assert server.admin.get(f"/users/{name}")["internal"] is True


def test_an_author_sees_calls_without_payloads_and_no_accounts(server):
    call_id = expect(server.agent.call(server.publish(), {"a": "private"}), 200)["execution_metadata"]["call_id"]
    page = visit(server.author)
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    page.shows("200 succeeded", "shown to security")
    assert "private" not in page.source
    assert page.controls("Accounts", within="body") == []
    assert page.goto("/admin/policies/account/").status == 403


def test_a_list_cannot_be_filtered_by_a_hash(server):
    assert visit(server.security).goto("/admin/policies/account/?password__startswith=p").status == 400

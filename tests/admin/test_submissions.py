"""A second click or a reload repeats nothing, and a form neither loses an entry nor overwrites someone else's."""

import json
import time
from urllib.parse import urlsplit

import pytest

from tests.harness import browser, eventually, unique
from tests.harness.clients import AccountClient, expect, object_schema, writing
from tests.harness.openapi import document, operation
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.upstream import UpstreamReply


@pytest.mark.both_modes
def test_trying_a_slow_write_twice_and_reloading_sends_it_once(server, upstream):
    route = upstream.route(lambda *_: time.sleep(0.5) or UpstreamReply())
    name, page = server.publish(execution=writing(route.url)), visit(server.author)
    page.open_version(name)
    page.press("Try it")
    page.check("Dry run", False)
    page.press("Call", times=2)
    page.send_again().shows("succeeded")
    assert len(route.heard) == 1
    page.press("Call")
    assert len(route.heard) == 2


def test_allowing_twice_gives_one_consent_which_one_revocation_ends(server):
    name, user = server.publish(security_requirements=[{"user_consent": "mail"}]), unique("user")
    link = expect(server.agent.call(name), 403)["error"]["details"][0]["url"]
    page = visit(server.account(user=user, signs_in=True), at=link)
    page.press("Allow", times=2)
    page.send_again()
    (consent,) = server.agent.get("/consents", user=user)["results"]
    token = server.agent.get(f"/consents/{consent['id']}/token")["token"]
    page.press("Revoke")
    expect(server.agent.call(name, token=token), 403, "CONSENT_REQUIRED")


def test_adding_an_agent_twice_shows_its_one_key_which_is_not_stored(server):
    name, page = unique("agent"), visit(server.admin).goto("/admin/policies/account/do/agent/")
    page.fill(name=name)
    page.press("Add an agent", times=2)
    key = page.text("#new-key")
    assert page.send_again().text("#new-key") == key
    assert len(server.admin.get(f"/accounts/{name}/keys")["results"]) == 1
    AccountClient(server.url, name, key).get("/calls")
    assert key not in repr(server.deployment.sql("SELECT * FROM skills_app_submission"))


def test_a_form_that_is_sent_again_with_other_entries_asks_first(server):
    first, second, page = unique("group"), unique("group"), visit(server.admin).goto("/admin/auth/group/add/")
    shown = page.root
    page.fill(name=first)
    page.press("Save")
    page.root, page.url = shown, f"{server.url}/admin/auth/group/add/"  # The Back button.
    page.fill(name=second)
    page.press("Save")
    assert (page.status, server.admin.api("GET", f"/groups/{second}").status_code) == (409, 404)
    page.press("Save")
    server.admin.get(f"/groups/{second}")


def test_a_stale_rule_form_keeps_both_peoples_changes_unless_they_clash(server):
    skill, rule = server.publish(input_schema=object_schema(price={"type": "number"})), unique("rule")
    first, second = visit(server.security), visit(server.admin)
    first.goto("/admin/policies/rule/do/approval-above/")
    first.fill(name=rule, field="price", threshold="1000", skills=skill)
    first.press("Save")
    for page in (first, second):
        page.open_in("policies/rule", rule)
        page.press("Edit")
    second.fill(threshold="100", message="Theirs.")
    second.press("Save")
    first.fill(suggestion="Wait for it.", message="Mine.")
    first.press("Save")
    assert (first.status, first.field("threshold").value) == (409, "100")
    assert "Someone changed this to “Theirs.”" in first.text("#id_message_error")
    first.press("Save")
    saved = server.security.get(f"/policies/{rule}")
    assert ("1000" not in saved["when"], saved["suggestion"], saved["message"]) == (True, "Wait for it.", "Mine.")


def test_a_channels_new_url_outlasts_an_error_in_its_name(server, upstream):
    old, new, page, names = upstream.route(), upstream.route(), visit(server.admin), [unique("a"), unique("b")]
    for name in names:
        page.goto("/admin/skills_app/channel/add/")
        page.fill(name=name, kind="slack", url=old.url)
        page.check("Enabled", False)
        page.press("Save")
    page.press("Edit")
    page.fill(name=names[0], url=new.url)
    page.press("Save")
    assert page.text("#id_name_error")
    page.fill(name=names[1])
    page.press("Save")
    page.press("Send a test")
    eventually(lambda: new.heard)
    assert old.heard == []


def test_a_form_whose_subject_was_deleted_lists_its_entries_but_no_secret(server, upstream):
    first, second, url = visit(server.admin), visit(server.admin), upstream.route().url
    first.goto("/admin/skills_app/channel/add/")
    first.fill(name=unique("channel"), kind="slack", url=url)
    first.check("Enabled", False)
    first.press("Save")
    second.goto(urlsplit(first.url).path).press("Delete")
    first.press("Edit")
    second.press("Delete")
    first.fill(name="<b>值班</b>", url=url)
    first.press("Save")
    first.shows("Nothing was saved", "Name <b>值班</b>")
    assert (first.status, url in first.text()) == (404, False)


def test_a_wrong_prefix_is_shown_at_its_field_and_the_document_is_kept(server, upstream):
    page = visit(server.author).goto("/admin/skills_app/import/do/openapi/")
    page.attach("document", "接口.json", json.dumps(document({"/": {"get": operation("read")}})).encode())
    page.fill(name_prefix="Discord", base_url=upstream.route().url)
    page.press("Preview")
    assert page.text("#id_name_prefix_error")
    page.shows("Keep 接口.json")
    page.fill(name_prefix=unique("discord"))
    page.press("Preview")
    page.shows("1 new")


def test_a_rejection_with_a_comment_of_spaces_is_in_view(server, upstream, browse):
    version, page = draft(server, upstream.route().url), browse(server.security)
    browser.open_row(page, "version", version.name, str(version))
    browser.press(page, "Review")
    page.fill("[name=comment]", "   ")
    browser.press(page, "Reject")
    browser.expect(page.locator("#main [role=alert]:visible")).to_be_in_viewport()

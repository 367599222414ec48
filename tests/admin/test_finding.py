"""Searches, filters and exports find what a person looks for."""

import csv
import io
from datetime import UTC, datetime, timedelta

from tests.harness import unique
from tests.harness.clients import expect, id_of, reading
from tests.harness.pages import visit
from tests.harness.releasing import draft, two_active
from tests.harness.upstream import Held


def test_skills_are_found_by_tag_and_the_filters_hold_for_one_version(server, upstream):
    live, coming, page = unique("weather"), unique("weather"), visit(server.owner)
    name = server.publish(tags=[live])
    draft(server, upstream.route().url, name, version="1.1.0", tags=[coming])
    assert [row.split()[0] for row in page.goto(f"/admin/skills_app/skill/?q={live}").listed()] == [name]
    for tag, found in ((live, 1), (coming, 0)):
        page.goto("/admin/skills_app/skill/").press("active", within="#narrowing")
        page.fill(Tag=tag)
        page.click(page.field("Tag").getparent().find("button"))
        assert len(page.listed()) == found


def test_a_renamed_rules_calls_and_history_follow_it(server):
    name, renamed, page = server.publish(), unique("rule"), visit(server.security)
    rule = server.rule(name)
    expect(server.agent.call(name), 403)
    server.security.do("PUT", f"/policies/{rule}", {"name": renamed, "skills": [name], "effect": "deny"})
    expect(server.agent.call(name), 403)
    for section in ("call", "auditevent"):
        page.open_in("policies/rule", renamed)
        assert len(page.click(f".sw-facts a[href*='/{section}/']").listed()) == 2


def exported(page):
    return list(csv.DictReader(io.StringIO(page.download("Export as CSV").decode("utf-8-sig"))))


def test_the_audit_log_finds_an_agents_grants_between_dates_and_exports_what_is_shown(server):
    name, agent, page = server.publish(), server.account("agent"), visit(server.security)
    server.grant(name, agent)
    server.security.do("DELETE", f"/skills/{name}/grants", {"account": agent.name, "right": "call"})
    today, search = datetime.now(UTC).date(), f"/admin/policies/auditevent/?q={agent.name}"
    shown = page.goto(f"{search}&since={today - timedelta(1)}&until={today + timedelta(1)}").listed()
    assert "grant.removed" in shown[0]
    assert len(exported(page)) == len(shown)
    assert page.goto(f"{search}&until={today - timedelta(2)}").listed() == []


def test_calls_are_found_by_version_and_by_error_and_exported_as_shown(server, upstream):
    name, page = (
        server.publish(execution=reading(upstream.route(held := Held()).url, timeout_ms=50)),
        visit(server.security),
    )
    call_id = id_of(expect(server.agent.call(name), 504))
    held.release()
    assert any(name in row for row in page.goto("/admin/skills_app/call/?q=timeout").listed())
    assert len(page.goto(f"/admin/skills_app/call/?q={name}@1.0.0").listed()) == 1
    assert [row["id"] for row in exported(page)] == [call_id]


def test_the_older_active_versions_page_shows_what_the_newer_one_changes(server, upstream):
    newer, page = two_active(server, upstream, title="Newer"), visit(server.owner)
    page.open_version(newer.name, "1.1.0")
    changes = page.text("#diff .sw-list")
    page.open_version(newer.name)
    assert (page.text("#diff h2"), page.text("#diff .sw-list")) == ("What the newer version 1.1.0 changes", changes)


def test_an_author_can_ask_security_after_an_owner_has_approved(server, upstream):
    version, page = draft(server, upstream.route().url), visit(server.author)
    expect(version.review(server.owner, "owner"), 201)
    page.open_version(version.name)
    page.press("Ask for review")
    page.shows("is in security's inbox")

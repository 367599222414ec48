"""Workflows, SQL and Python skills in the admin."""

import pytest

from tests.harness.browser import open_row, press, shows, snap
from tests.harness.clients import expect, id_of, manifest
from tests.harness.upstream import Reply
from tests.harness.workflows import flow, reader, writer

pytestmark = pytest.mark.same_when_scaled


def test_security_reads_a_workflows_steps_approves_one_and_sees_where_it_failed(server, upstream, browse):
    first, second = reader(server, upstream, {"place": "杭州"}), writer(server, upstream)
    third, fourth = reader(server, upstream, Reply(status=500)), writer(server, upstream)
    server.rule(second.name, "require_approval")
    steps = first.step("parcel"), second.step(text="<b>{{ $.parcel.place }}</b>"), third.step(), fourth.step()
    name = server.publish(execution=flow(*steps))
    call_id, page = id_of(expect(server.agent.call(name), 202)), browse(server.security)
    open_row(page, "version", name, f"{name}@1.0.0")
    shows(page, first.name, "<b>{{ $.parcel.place }}</b>", "sends_email")
    snap(page, "workflow-version")

    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    snap(page, "workflow-waiting")
    press(page, second.name)
    press(page, "Approve or reject")
    shows(page, "<b>杭州</b>")
    snap(page, "workflow-decide")
    page.get_by_label("Approve", exact=True).check()
    press(page, "Decide")
    expect(server.agent.collect(call_id), 502)
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    shows(page, f"What had taken effect: step 2 ({second.name})", "UPSTREAM_ERROR", "skipped")
    shows(page, "It stopped part of the way, and a write may have taken effect.")
    snap(page, "workflow-failed")


@pytest.mark.parametrize(
    "execution",
    [
        {"method": "sql", "endpoint": "sql:orders", "statement": "SELECT total FROM orders WHERE id < 9"},
        {"method": "python", "function": "billing.totals:run"},
    ],
)
def test_a_reviewer_sees_what_would_run(server, browse, execution):
    name, page = server.author.do("POST", "/skills", manifest(execution=execution))["name"], browse(server.security)
    open_row(page, "version", name, f"{name}@1.0.0")
    shows(page, list(execution.values())[-1])
    snap(page, f"{execution['method']}-version")

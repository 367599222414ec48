"""Workflows, SQL and Python skills in the admin."""

import pytest

from tests.harness.clients import expect, id_of, manifest
from tests.harness.pages import visit
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader, writer


def test_security_reads_a_workflows_steps_approves_one_and_sees_where_it_failed(server, upstream):
    first, second = reader(server, upstream, {"place": "杭州"}), writer(server, upstream)
    third, fourth = reader(server, upstream, UpstreamReply(status=500)), writer(server, upstream)
    server.rule(second.name, "require_approval")
    steps = first.step("parcel"), second.step(text="<b>{{ $.parcel.place }}</b>"), third.step(), fourth.step()
    name = server.publish(execution=flow(*steps))
    call_id, page = id_of(expect(server.agent.call(name), 202)), visit(server.security)
    page.open_row("version", name, f"{name}@1.0.0")
    page.shows(first.name, "<b>{{ $.parcel.place }}</b>", "sends_email")

    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    page.press(second.name)
    page.press("Approve or reject")
    page.shows("<b>杭州</b>")
    page.check("Approve")
    page.press("Decide")
    expect(server.agent.collect(call_id), 502)
    page.goto(f"/admin/skills_app/call/{call_id}/change/")
    page.shows(f"What had taken effect: step 2 ({second.name})", "UPSTREAM_ERROR", "skipped")
    assert page.text("#verdict .sw-lead").startswith(f"It stopped at step 3 ({third.name}). The upstream answered 500.")
    assert [box.get("class").split()[1] for box in page.all(".sw-step")] == [
        "sw-good",
        "sw-good",
        "sw-bad",
        "sw-unreached",
    ]


@pytest.mark.parametrize(
    "execution",
    [
        {"method": "sql", "endpoint": "sql:orders", "statement": "SELECT total FROM orders WHERE id < 9"},
        {"method": "python", "function": "billing.totals:run"},
    ],
)
def test_a_reviewer_sees_what_would_run(server, execution):
    name, page = server.author.do("POST", "/skills", manifest(execution=execution))["name"], visit(server.security)
    page.open_row("version", name, f"{name}@1.0.0")
    page.shows(list(execution.values())[-1])

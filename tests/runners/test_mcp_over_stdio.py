"""How a stdio server ends: what it printed, and how it is stopped."""

import sys
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, id_of
from tests.harness.commands import ROOT
from tests.harness.pages import visit
from tests.harness.tooling import stdio

pytestmark = pytest.mark.slow

FAILING_SERVER = [sys.executable, "-IS", str(ROOT / "tests/harness/mcp_servers/failing_server.py")]


def skill_on(server, endpoint, **execution):
    return server.publish(execution={"method": "mcp", "endpoint": endpoint, "tool": "do", **LONG_TIMEOUT, **execution})


@pytest.mark.both_modes
def test_the_person_importing_is_told_why_a_server_did_not_start(server):
    server.deployment.set_variables(FAILING_TOKEN="marker-of-a-token")
    endpoint = stdio(
        server, [*FAILING_SERVER, "unconfigured", "--api-key", "sk-in-the-command"], "--env", "FAILING_TOKEN"
    )
    told = expect(server.admin.api("POST", "/imports", {"kind": "mcp", "url": endpoint}), 502)["error_message"]
    reason = "No such folder: [REDACTED] [REDACTED] postgres://a:[REDACTED]@db"
    assert told.endswith("It last printed:\n" + "noise\n" * 19 + reason)
    response = server.agent.call(skill_on(server, endpoint))
    assert "No such folder" not in expect(response, 502, "NETWORK_ERROR")["error_message"]
    assert server.record(response)["server_output"].endswith(reason)


def test_the_last_lines_of_a_server_that_dies_are_only_for_those_who_read_payloads(server):
    name = skill_on(server, stdio(server, [*FAILING_SERVER, "dies"]))
    expect(server.agent.call(name, {"note": "from an earlier call"}, user="lin"), 200)
    response = server.agent.call(name, {"how": "die", "password": "hunter2222"}, user="lin")
    call_id = id_of(expect(response, 502, "OUTCOME_UNKNOWN"))
    assert server.record(response)["server_output"].splitlines() == [
        '{"got":{"how":"die","password":"[REDACTED]"},"accessToken":"[REDACTED]"}',
        "The disk is full.",
    ]
    page = f"/admin/skills_app/call/{call_id}/change/"
    assert "The disk is full." in visit(server.security, page).text()
    others = [response.text, server.agent.collect(call_id).text, visit(server.owner, page).text()]
    others += [str(account.get(f"/calls/{call_id}")) for account in (server.agent, server.owner)]
    assert not any("disk" in each for each in [*others, server.deployment.logs()])


def test_a_silent_server_is_cancelled_and_then_stopped_step_by_step(server, tmp_path):
    name = skill_on(server, stdio(server, [*FAILING_SERVER, "stubborn", str(log := tmp_path / "log")]))
    expect(server.agent.call(name, user="lin"), 200)
    server.override(name, timeout_ms=1000)
    expect(server.agent.call(name, {"how": "hang"}, user="lin"), 502, "OUTCOME_UNKNOWN")
    eventually(lambda: "SIGTERM" in log.read_text())
    cancelled, closed, terminated = log.read_text().splitlines()[-3:]
    assert (cancelled, closed.rpartition(" ")[0], terminated) == ("notifications/cancelled", "end of input", "SIGTERM")
    eventually(lambda: not Path(f"/proc/{closed.split()[-1]}/cwd").exists())

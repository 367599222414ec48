"""Skills that run on MCP servers."""

import os
import sys
from pathlib import Path

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.tooling import SDK_SERVER, Scripted, call_tool, import_tools, sdk_server, stdio, text, tool
from tests.harness.upstream import Upstream, UpstreamReply, hang_up

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
COUNTED = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def resource(said):
    return {"type": "resource", "resource": {"uri": "test://config", "text": said}}


def not_found_downstream(heard, connection):
    return UpstreamReply(
        {"jsonrpc": "2.0", "id": heard.json["id"], "error": {"code": 1, "message": "No such order"}}, 404
    )


def skill_on(server, route, output_schema=None, **execution):
    run = {"method": "mcp", "endpoint": route.url, "tool": "do", "side_effects": ["sends_email"], **execution}
    return server.publish(execution=run, output_schema=output_schema)


@pytest.mark.slow
def test_the_time_server_is_imported_released_and_called_both_ways(server):
    name = stdio(server, [str(Path(sys.executable).with_name("mcp-server-time"))], "--developer", server.author.name)
    imported = server.cli(server.author, "import", name, "--prefix", prefix := unique("time"))
    assert "2 imported, 0 unchanged, 0 skipped." in imported.stdout, imported.stderr
    path = f"/imports/{server.author.get('/imports')['results'][0]['id']}"
    digests = {each["name"]: each["digest"] for each in server.security.get(path)["imported"]}
    for account, step, body in (
        (server.security, "reviews", {"role": "security", "decision": "approve", "digests": digests}),
        (server.author, "status", {"status": "staging"}),
        (server.owner, "reviews", {"role": "owner", "decision": "approve", "digests": digests}),
        (server.owner, "status", {"status": "active", "waive_traffic": True, "reason": "Quiet."}),
        (server.security, "grants", {"account": server.agent.name}),
    ):
        assert len(account.do("POST", f"{path}/{step}", body)["done"]) == 2
    given = {"source_timezone": "UTC", "time": "09:00", "target_timezone": "Asia/Shanghai"}
    by_rest = expect(server.agent.call(f"{prefix}_convert_time", given), 200)["data"]
    assert by_rest["time_difference"] == "+8.0h"
    assert call_tool(server.agent, f"{prefix}_convert_time", given)["structuredContent"]["time_difference"] == "+8.0h"
    refused = expect(server.agent.call(f"{prefix}_get_current_time", {"timezone": "Mars"}), 422, "UPSTREAM_REJECTED")
    assert "Mars" in refused["error_message"]


@pytest.mark.slow
def test_a_server_made_with_the_sdk_over_http(gateway):
    with sdk_server() as origin:
        gateway.allow(origin)
        prefix, agent = import_tools(gateway, f"{origin}/mcp"), gateway.agent
        assert expect(agent.call(f"{prefix}_add", {"a": 1, "b": 2}), 200)["data"] == {"total": 3}
        refused = expect(agent.call(f"{prefix}_add", {"a": -1, "b": 2}), 422, "UPSTREAM_REJECTED")
        assert "Negative numbers are not added." in refused["error_message"]
        assert expect(agent.call(f"{prefix}_in_region", {"region": "华东"}), 200)["data"] == {"result": "华东"}
        assert "x-mcp-header" not in agent.request("GET", f"/skills/{prefix}_in_region").text
        blocks = expect(agent.call(name := f"{prefix}_test_multiple_content_types"), 200)["data"]["content"]
        assert [block["type"] for block in blocks] == ["text", "image", "resource"]
        assert call_tool(agent, name)["content"] == blocks
    expect(agent.call(f"{prefix}_misbehave", {"how": "die"}), 502, "NETWORK_ERROR")


@pytest.mark.scaled
def test_a_stdio_server_runs_on_a_worker_with_only_its_own_variables(own_server):
    server = own_server()
    server.deployment.set_variables(NOTES_TOKEN="marker-of-a-token", NOTES_DIR="/notes", OTHER_TOKEN="another")
    name = stdio(server, SDK_SERVER, "--env", "NOTES_TOKEN", "--env", "NOTES_DIR")
    prefix, agent = import_tools(server, name), server.agent

    def process():
        return expect(agent.call(f"{prefix}_process"), 200)["data"]

    first = process()
    variables = dict(each.split("=", 1) for each in first["variables"])
    assert set(variables) == {"PATH", "HOME", "LANG", "NOTES_TOKEN", "NOTES_DIR"}
    assert (variables["NOTES_TOKEN"], variables["NOTES_DIR"]) == ("[REDACTED]", "/notes")
    assert first["parent"] == server.deployment.running("up", "worker")[0].popen.pid
    assert set(agent.at_once(8, lambda client: client.call(f"{prefix}_process").json()["data"]["pid"])) == {
        first["pid"]
    }

    expect(agent.call(f"{prefix}_misbehave", {"how": "die"}), 502, "OUTCOME_UNKNOWN")
    pids = [first["pid"], process()["pid"]]
    server.override(f"{prefix}_misbehave", timeout_ms=500)

    def hang_it():
        """On a busy machine the time can run out before the call is sent, which leaves the process as it was."""
        code = agent.call(f"{prefix}_misbehave", {"how": "hang"}).json()["error"]["code"]
        return (pid := process()["pid"]) not in pids and (code, pid)

    code, pid = eventually(hang_it)
    assert code == "OUTCOME_UNKNOWN"
    pids.append(pid)
    server.deployment.set_variables(NOTES_DIR="/other")
    last = process()
    assert "NOTES_DIR=/other" in last["variables"]
    assert len({*pids, last["pid"]}) == 4
    assert server.deployment.running("up", "worker")[0].stop() == 0
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}/cwd") for pid in (*pids, last["pid"])))
    assert "Traceback" not in server.deployment.logs()


@pytest.mark.both_modes
@pytest.mark.slow
def test_only_the_host_sets_a_command(server):
    for body in ({"origin": "stdio:mine"}, {"origin": "stdio:mine", "command": ["true"]}):
        expect(server.admin.api("POST", "/destinations", body), 400, "VALIDATION_FAILED")
    written = {"name": unique("skill"), "version": "1.0.0", "description": "d", "input_schema": {}}
    for execution in ({"endpoint": "stdio:true --help"}, {"endpoint": "stdio:a", "command": "true"}):
        document = written | {"execution": {"method": "mcp", "tool": "do", **execution}}
        expect(server.admin.api("POST", "/skills", document), 400, "MANIFEST_INVALID")
    for url, code, cause in (
        ("stdio:unset", "NOT_CONFIGURED", "No command is set"),
        (stdio(server, ["no-such-program"]), "NETWORK_ERROR", "cannot be started"),
        (stdio(server, ["true"]), "NETWORK_ERROR", "without speaking MCP"),
    ):
        refusal = server.admin.api("POST", "/imports", {"kind": "mcp", "url": url}).json()
        assert (refusal["error"]["code"], cause in refusal["error_message"]) == (code, True), refusal


def test_a_session_is_kept_and_renewed_without_running_a_write_twice(own_server, upstream):
    server, route = own_server(), upstream.route(scripted := Scripted())
    server.allow(upstream.origin, TOOLS_TOKEN="marker-of-a-token")
    auth, bound = {"type": "bearer_token", "token_source": "env:TOOLS_TOKEN"}, {"body": {"for": "context.user_id"}}
    name = skill_on(server, route, auth=auth, request=bound | {"header": {"X-Tenant": {"value": "acme"}}})
    assert {r.status_code for r in server.agent.at_once(5, lambda client: client.call(name, user="u1"))} == {200}
    assert (scripted.count("initialize"), scripted.count("notifications/initialized")) == (1, 1)
    scripted.session = "after a restart"
    expect(server.agent.call(name, {"for": "u2", "a": 1}, user="u1"), 400, "VALIDATION_FAILED")
    assert expect(server.agent.call(name, {"a": 1}, user="u1"), 200)["data"] == "done"
    assert (scripted.count("initialize"), scripted.count("tools/call")) == (2, 6)
    assert scripted.asked[-1]["params"]["arguments"] == {"for": "u1", "a": 1}
    assert {heard.headers["Authorization"] for heard in route.heard} == {"Bearer marker-of-a-token"}
    assert {heard.headers["X-Tenant"] for heard in route.heard} == {"acme"}


def test_a_write_is_not_sent_again_because_a_ping_could_not_be_answered(server):
    def ping_and_leave(heard, connection):
        leaving.shutdown()
        leaving.socket.close()
        return UpstreamReply(
            b'data: {"jsonrpc": "2.0", "id": 1, "method": "ping"}\n\n', 200, closing, "text/event-stream"
        )

    leaving, closing = Upstream(), {"Connection": "close"}
    server.allow(leaving.origin)
    name = skill_on(server, leaving.route(Scripted(result=ping_and_leave)), max_retries=2)
    expect(server.agent.call(name), 502, "OUTCOME_UNKNOWN")


@pytest.mark.parametrize(
    ("result", "schema", "status", "expected"),
    [
        ({"content": [text('{"n": 1, "password": "p"}')]}, None, 200, {"n": 1, "password": "[REDACTED]"}),
        ({"content": [text("😀 \\ud83d cut \ud83d")]}, None, 200, "😀 \\ud83d cut \ufffd"),
        ({"content": [resource('{"password":"p"}')]}, None, 200, {"content": [resource('{"password":"[REDACTED]"}')]}),
        (not_found_downstream, None, 422, "No such order"),
        ({"content": []}, None, 200, None),
        ({"content": [IMAGE]}, None, 200, {"content": [IMAGE]}),
        ({"content": [text('{"n": 1}')]}, COUNTED, 502, "no structured content"),
        ({"content": [], "structuredContent": {"n": "x"}}, COUNTED, 502, "does not match"),
        ({"content": [text("No such city: hunter2222")], "isError": True}, COUNTED, 422, "No such city: [REDACTED]"),
        ({"content": "text"}, None, 502, "not a list of blocks"),
        ({"error": {"code": -32602, "message": "Unknown tool"}}, None, 422, "Unknown tool"),
        ({"error": {"code": -32603, "message": "Broken"}}, None, 422, "Broken"),
        ({"resultType": "input_required"}, None, 422, "asks for more input"),
        (UpstreamReply({"message": "Slow down"}, 429), None, 429, "Slow down"),
        (UpstreamReply(b"<html>", content_type="text/html"), None, 502, "does not answer as an MCP server"),
        (UpstreamReply(b": bye\n\n", content_type="text/event-stream"), None, 502, "may or may not have taken effect"),
        (hang_up, None, 502, "may or may not have taken effect"),
    ],
)
def test_what_a_tool_answers(server, upstream, result, schema, status, expected):
    route = upstream.route(scripted := Scripted(result=result))
    name = skill_on(server, route, schema, max_retries=0 if status == 429 else 2)
    reply = expect(server.agent.call(name, {"password": "hunter2222"}), status)
    assert reply["data"] == expected if status == 200 else expected in reply["error_message"]
    assert scripted.count("tools/call") == 1


def test_masking_leaves_a_blocks_type_alone(server, upstream):
    result = {"content": [text("Some text.")], "structuredContent": {"n": 1, "apiKey": "text"}}
    name = skill_on(server, upstream.route(Scripted(tool("do"), result=result)), COUNTED)
    assert server.agent.call(name).json()["content"] == [text("Some [REDACTED].")]


def test_blocks_beside_a_structured_result_pass_through_masked(server, upstream):
    data = {"n": 1, "apiKey": "marker-of-a-key"}
    content = [text('{"n": 1, "apiKey": "marker-of-a-key"}'), text("Your key: marker-of-a-key"), IMAGE]
    route = upstream.route(Scripted(tool("do"), result={"content": content, "structuredContent": data}))
    name, beside = skill_on(server, route, COUNTED), [text("Your key: [REDACTED]"), IMAGE]
    response = server.agent.call(name)
    assert response.json()["content"] == beside
    assert call_tool(server.agent, name)["content"] == [text('{"n": 1, "apiKey": "[REDACTED]"}'), *beside]
    assert "marker-of-a-key" not in str(server.record(response))

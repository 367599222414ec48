"""Skills as MCP tools."""

import json
import re

import jsonschema
import pytest

from tests.harness import eventually, unique
from tests.harness.agents_sdk import run_agent
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, reading, writing
from tests.harness.tooling import DATA, STATELESS, call_id_in, call_tool, rpc, tool_names, with_official_client
from tests.harness.upstream import Held, UpstreamReply

PLACE = {
    "type": "object",
    "required": ["place"],
    "properties": {"place": {"$ref": "#/$defs/place"}, "note": True},
    "$defs": {"place": {"type": "object", "properties": {"city": {"type": "string", "x-mcp-header": "City"}}}},
}
NESTED_LISTS = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}
OSLO = {"place": {"city": "Oslo"}}


@pytest.fixture
def agent(server):
    return server.account("agent")


@pytest.fixture
def offer(server, agent):
    def publish(name=None, **fields):
        server.grant(name := server.publish(name, **fields), agent)
        return name

    return publish


def said(result):
    return "\n".join(block["text"] for block in result["content"])


@pytest.mark.parametrize(("mode", "revision"), [("auto", STATELESS), ("legacy", "2025-11-25")])
def test_the_official_client_lists_and_calls(server, upstream, agent, offer, mode, revision):
    air, lists = upstream.route(UpstreamReply({"aqi": 21})), upstream.route(UpstreamReply([1, [2]]))
    reads = offer(input_schema=PLACE, output_schema={"required": ["aqi"], "type": "object"}, execution=reading(air.url))
    writes = offer(output_schema=NESTED_LISTS, execution=writing(lists.url))
    hidden = server.publish()

    async def work(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (client.protocol_version, set(tools)) == (revision, {reads, writes, "skillward_result"})
        hints = [(tools[n].annotations.read_only_hint, tools[n].annotations.destructive_hint) for n in (reads, writes)]
        assert hints == [(True, False), (False, True)]
        assert not jsonschema.Draft202012Validator(tools[reads].input_schema).is_valid({"place": {"city": 1}})
        assert (await client.call_tool(reads, OSLO)).structured_content == {"aqi": 21}
        assert (await client.call_tool(writes, {})).structured_content == {"result": [1, [2]]}
        refused = await client.call_tool(reads, {})
        assert (refused.is_error, refused.structured_content) == (True, None)
        assert expect(agent.call(reads), 400)["suggestion"] in refused.content[0].text
        return await client.call_tool(hidden, {})

    unknown = with_official_client(agent, mode, work)
    assert (unknown.is_error, "no skill named" in unknown.content[0].text) == (True, True)
    assert len(air.heard) == 1


def test_the_openai_agents_sdk_lists_and_calls_through_its_own_tool_wrapper(server, upstream, agent, offer):
    air, mail = upstream.route(UpstreamReply({"aqi": 21})), upstream.route(UpstreamReply([1, [2]]))
    reads = offer(input_schema=PLACE, description="Air quality.", execution=reading(air.url))
    writes = offer(output_schema=NESTED_LISTS, execution=writing(mail.url))
    offered, (found, refusal, sent) = run_agent(agent, (reads, OSLO), (reads, {"place": 1}), (writes, {"to": "李雷"}))
    assert set(offered) == {reads, writes, "skillward_result"}
    assert (json.loads(found), json.loads(sent)) == ({"aqi": 21}, [1, [2]])
    assert expect(agent.call(reads, {"place": 1}), 400)["suggestion"] in refusal
    assert (len(air.heard), [heard.json for heard in mail.heard]) == (1, [{"to": "李雷"}])

    calls = ("skillward_find", {"query": "air"}), ("skillward_call", {"name": reads, "arguments": OSLO})
    _, (listed, found) = run_agent(agent, *calls, query="?mode=search")
    assert (json.loads(listed)["skills"][0]["name"], json.loads(found)) == (reads, {"aqi": 21})


def test_a_tools_own_meta_may_come_back_with_a_call_and_changes_nothing(agent, offer):
    name = offer()
    (listed,) = (tool["_meta"] for tool in rpc(agent, "tools/list").json()["result"]["tools"] if tool["name"] == name)
    assert listed == {"skillward/version": "1.0.0"}
    offer(name, version="2.0.0", traffic_ratio=1)
    result = rpc(agent, "tools/call", {"name": name, "_meta": listed}).json()["result"]
    version = result["_meta"]["skillward/reply"]["execution_metadata"]["skill_version"]
    assert (result["isError"], version) == (False, "2.0.0")
    assert "not a known key" in said(call_tool(agent, name, meta={"versions": "1.0.0"}))


@pytest.mark.skipif(not (DATA / "mcp-schema").exists(), reason="Set TEST_DATA to a folder with MCP's wire schemas.")
@pytest.mark.parametrize("revision", [STATELESS, "2025-11-25"])
def test_results_match_the_wire_schema(agent, offer, revision):
    name = offer(input_schema=PLACE, output_schema=NESTED_LISTS)
    opening = (
        ("server/discover", {}, "DiscoverResult") if revision == STATELESS else ("initialize", {}, "InitializeResult")
    )
    wire = json.loads((DATA / f"mcp-schema/{revision}.json").read_text())
    for method, params, kind in (
        opening,
        ("tools/list", {}, "ListToolsResult"),
        *(("tools/call", {"name": name, "arguments": given}, "CallToolResult") for given in (OSLO, {})),
    ):
        result = rpc(agent, method, params, revision=revision).json()["result"]
        jsonschema.validate(result, wire | {"$ref": f"#/$defs/{kind}"})


def test_meta_keys_stand_for_headers(server, upstream, agent, offer):
    route = upstream.route()
    name = offer(execution=writing(route.url), security_requirements=[{"user_consent": "mail"}])
    assert "/consents?" in said(call_tool(agent, name))
    meta = {"consent-token": server.consent("李雷", "mail", agent=agent)["token"]}
    assert "dry run" in said(call_tool(agent, name, meta=meta | {"execution-mode": "dry-run"}))
    for wrong in ({"execution_mode": "dry-run"}, {"execution-mode": "dryrun"}, {"user-id": 7}, {"user-id": "other"}):
        assert call_tool(agent, name, meta=meta | wrong)["isError"]
    overruling = {"meta": meta | {"execution-mode": "execute"}, "headers": {"X-Execution-Mode": "dry-run"}}
    assert "differs from the header" in said(call_tool(agent, name, **overruling))
    assert route.heard == []

    keyed = meta | {"idempotency-key": "once", "context-id": "任务"}
    first, again, unnamed = (call_id_in(call_tool(agent, name, meta=each)) for each in (keyed, keyed, meta))
    assert (first, len(route.heard)) == (again, 2)
    records = [server.security.get(f"/calls/{each}") for each in (first, unnamed)]
    assert (records[0]["context_id"], records[0]["user"]) == ("任务", "李雷")
    assert re.fullmatch("mcp:[0-9a-f]{32}", records[1]["context_id"])


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_slow_write_is_pending_and_its_duplicates_join_it(own_server, upstream):
    server, route = own_server(MCP_WAIT_SECONDS=1), upstream.route(held := Held(UpstreamReply({"sent": 1})))
    agent, name = server.agent, server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    results = agent.at_once(12, lambda client: call_tool(client, name, {"to": "a"}))
    (call_id,) = set(map(call_id_in, results))
    assert all(result["isError"] and "pending" in said(result) and call_id in said(result) for result in results)
    others = [call_tool(agent, name, {"to": "b"}), call_tool(agent, name, {"to": "a"}, meta={"user-id": "u"})]
    assert len({call_id, *map(call_id_in, others)}) == 3
    waiting = call_tool(agent, "skillward_result", {"call_id": call_id})
    assert (waiting["isError"], "pending" in said(waiting)) == (False, True)
    assert "NOT_FOUND" in said(call_tool(server.account("agent"), "skillward_result", {"call_id": call_id}))
    held.release()
    collected = eventually(lambda: call_tool(agent, "skillward_result", {"call_id": call_id}).get("structuredContent"))
    assert collected == {"sent": 1}
    assert call_id_in(call_tool(agent, name, {"to": "a"})) != call_id
    eventually(lambda: len(route.heard) == 4)


@pytest.mark.both_modes
def test_a_held_call_is_pending_at_once_and_asked_for_once(server, upstream, agent, offer):
    route = upstream.route()
    name = offer(execution=writing(route.url))
    server.rule(name, "require_approval", message="A manager checks mail to customers", suggestion="Ask 李雷.")
    server.rule(name, "require_approval", message="Only observed.", mode="observe")
    first, second = call_tool(agent, name), call_tool(agent, name)
    assert "approval. A manager checks mail to customers. Ask 李雷. Tell the user" in said(first)
    assert call_id_in(first) == call_id_in(second)
    waiting = call_tool(agent, "skillward_result", {"call_id": call_id_in(first), "wait": 0})
    assert (waiting["isError"], waiting["content"]) == (False, first["content"])
    server.owner.do("POST", f"/calls/{call_id_in(first)}/decision", {"decision": "approve"})
    assert "structuredContent" in call_tool(agent, "skillward_result", {"call_id": call_id_in(first)})
    assert len(route.heard) == 1


def test_the_url_narrows_pins_and_searches(server, agent, offer):
    assert tool_names(agent) == []
    air = offer(tags=["air"], description="空气质量", examples=[{"input": {}, "output": {"v": 1}}])
    offer(air, version="2.0.0", tags=["air"], description="空气质量", traffic_ratio=1)
    mail = offer(tags=["mail"])
    assert tool_names(agent, query="?tags=air") == [air, "skillward_result"]
    assert "SKILL_NOT_FOUND" in said(call_tool(agent, mail, query="?tags=air"))
    assert call_tool(agent, air, query=f"?pin={air}@1.0.0")["structuredContent"] == {"v": 1}
    assert air not in tool_names(agent, query=f"?pin={air}@3.0.0")

    search = {"query": "?mode=search"}
    assert tool_names(agent, **search) == ["skillward_find", "skillward_call", "skillward_result"]
    (found,) = call_tool(agent, "skillward_find", {"query": "空气好吗"}, **search)["structuredContent"]["skills"]
    assert (found["name"], found["input_schema"]) == (air, {"type": "object", "properties": {}})
    assert not call_tool(agent, "skillward_call", {"name": air}, **search)["isError"]
    assert "skillward_find lists" in said(call_tool(agent, "skillward_call", {"name": "zzz"}, **search))
    assert "Suggestion" in said(call_tool(agent, "skillward_find", {"q": "air"}, **search))
    for query in ("?mode=find", "?tag=air", "?pin=air", "?pin=a@1.0.0,a@2.0.0"):
        assert rpc(agent, "tools/list", query=query).status_code == 400


def test_a_result_never_breaks_the_schema_that_was_listed(server, upstream, agent, offer):
    route, keyed = upstream.route(UpstreamReply({"token": "abc"})), {"properties": {"token": {"pattern": "^[a-z]+$"}}}
    masked = offer(output_schema=keyed, execution=reading(route.url))
    empty = offer(output_schema=keyed, execution=reading(route.url, fallback_strategy="return_empty"))
    server.breaker(empty, "open")

    async def work(client):
        await client.list_tools()
        return [await client.call_tool(name, {}) for name in (masked, empty)]

    first, second = with_official_client(agent, "auto", work)
    assert "succeeded" in first.content[0].text
    assert not second.is_error
    assert "fallback" in second.content[-1].text


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        ("{", {}, 400, -32700),
        ("[]", {}, 400, -32600),
        ('{"jsonrpc": "2.0", "id": true, "method": "ping"}', {}, 400, -32600),
        ('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"Origin": "http://evil.example"}, 403, 403),
        ('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"Authorization": "Bearer no"}, 401, 401),
        ('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"MCP-Protocol-Version": "1999-01-01"}, 400, -32022),
        ('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"MCP-Protocol-Version": STATELESS}, 400, -32602),
        ('{"jsonrpc": "2.0", "id": 1, "method": "prompts/forget"}', {}, 200, -32601),
        ('{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 1}}', {}, 200, -32602),
    ],
)
def test_a_bad_message_names_its_cause(server, body, headers, status, code):
    response = AccountClient(server.url, "", server.agent.key).request("POST", "/mcp", data=body, headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)


def test_headers_must_match_the_body_and_batches_are_answered(server, agent, offer):
    name = offer()
    assert rpc(agent, "tools/call", {"name": name}, headers={"Mcp-Name": "other"}).json()["error"]["code"] == -32020
    assert "SKILL_NOT_FOUND" in said(call_tool(agent, "a\0", revision="2025-11-25"))
    assert "NUL" in said(call_tool(agent, name, {"a": "\0"}))
    assert "TOO_LARGE" in said(call_tool(agent, name, {"a": "x" * 1024 * 1024}))
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": "?"}})
    short_numbers = call.replace('"?"', '{{"a": [{}]}}'.format(",".join(["1e15"] * 60_000)))
    assert not agent.request("POST", "/mcp", data=short_numbers).json()["result"]["isError"]
    note, ping = (
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 7, "method": "ping"},
    )
    assert agent.request("POST", "/mcp", json=note).status_code == 202
    assert agent.request("POST", "/mcp", json=[note, ping]).json() == [{"jsonrpc": "2.0", "id": 7, "result": {}}]
    assert agent.request("GET", "/mcp").status_code == 405
    reserved = {"name": "skillward_result", "version": "1.0.0", "description": unique("d"), "input_schema": {}}
    expect(server.author.api("POST", "/skills", reserved), 400, "MANIFEST_INVALID")

"""Large inputs and replies give the same results as small ones, and small calls do not wait for them."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from skills_app.infra import large_payloads
from skills_app.infra.large_payloads import LARGE_BYTES
from tests.harness import eventually, unique
from tests.harness.clients import expect, id_of, object_schema, reading, writing
from tests.harness.tooling import Scripted, call_tool, stdio, text
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import flow, reader

ITEMS = [{"id": n, "name": f"第{n}号商品", "price": n / 4} for n in range(3000)]
LISTED = object_schema(["items"], items={"type": "array", "items": object_schema(["id"], id={"type": "integer"})})
ECHOING_SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    given = message.get("params", {}).get("arguments")
    result = {"content": [], "structuredContent": given} if given else {"protocolVersion": "2025-06-18"}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def test_large_texts_are_parsed_one_at_a_time_smallest_first_while_small_ones_pass():
    done, may_go_on = [], threading.Event()

    async def call(name, size):
        await large_payloads.parse(size, done.append, f"parse {name}")
        await large_payloads.process(b"x" * size, done.append, f"check {name}")

    async def run():
        busy = asyncio.create_task(large_payloads.run(may_go_on.wait, 30))
        calls = [asyncio.create_task(call(*each)) for each in (("largest", 9_000_000), ("large", LARGE_BYTES))]
        await asyncio.create_task(call("small", 100))
        may_go_on.set()
        await asyncio.gather(busy, *calls)

    asyncio.run(run())
    assert done == [f"{step} {name}" for name in ("small", "large", "largest") for step in ("parse", "check")]


@pytest.mark.both_modes
def test_a_large_reply_is_masked_and_exact_however_it_is_asked_for(server, upstream):
    given, odd = {"password": "a-long-password"}, {"id": 1, "echo": "It is a-long-password.", "pin": "1234", "n": "N"}
    body = json.dumps({"items": [*ITEMS, odd]}).replace('"N"', "99999999999999.99").encode()
    route, agent, key = upstream.route(UpstreamReply(body)), server.agent, unique("key")
    name = server.publish(output_schema=LISTED, execution=writing(route.url))
    shown = {"items": [*ITEMS, odd | {"echo": "It is [REDACTED].", "n": Decimal("99999999999999.99")}]}
    first = agent.call(name, given, key=key)
    for reply in (first, agent.call(name, given, key=key), agent.collect(agent.call_async(name, given))):
        assert reply.json(parse_float=Decimal)["data"] == shown
    assert json.loads(call_tool(agent, name, given)["content"][0]["text"], parse_float=Decimal) == shown
    assert server.record(first)["output"]["items"][-1]["pin"] == "[REDACTED]"
    assert len(route.heard) == 3


@pytest.mark.both_modes
def test_a_large_input_is_checked_judged_and_sent_exactly(server, upstream):
    route, agent, key = upstream.route(UpstreamReply()), server.agent, unique("key")
    row = object_schema(id={"type": "integer"}, name={}, price={}, unit={"default": "kg"})
    name = server.publish(input_schema=object_schema(items={"items": row}, token={}), execution=writing(route.url))
    server.rule(name, when='input.exists(field, field == "token") && input.token == "forbidden"')
    given = {"items": ITEMS, "token": "a-long-token"}
    first = expect(sent := agent.call(name, given, key=key), 200)
    assert id_of(expect(agent.call(name, given, key=key), 200)) == id_of(first)
    assert not call_tool(agent, name, given)["isError"]
    expect(agent.collect(agent.call_async(name, given)), 200)
    assert [each.json for each in route.heard] == [given | {"items": [item | {"unit": "kg"} for item in ITEMS]}] * 3
    assert server.record(sent)["input"]["token"] == "[REDACTED]"
    expect(agent.call(name, given | {"token": "forbidden"}), 403, "POLICY_DENIED")
    refused = expect(agent.call(name, {"items": [*ITEMS, {"id": "x"}]}), 400, "VALIDATION_FAILED")
    assert refused["error"]["details"][0]["path"] == "/items/3000/id"
    assert "NUL" in call_tool(agent, name, given | {"token": "\0"})["content"][0]["text"]


def test_a_large_input_is_compressed_while_its_call_runs(server, upstream):
    route = upstream.route(held := Held())
    call_id = server.agent.call_async(server.publish(execution=writing(route.url)), given := {"items": ITEMS * 4})
    eventually(lambda: route.heard)
    stored = "SELECT length(input), length(sealed) FROM skills_app_callpayload WHERE call_id = %s"
    ((redacted, encrypted),) = server.deployment.sql(stored, call_id.replace("-", ""))
    held.release()
    assert (route.heard[0].json, LARGE_BYTES < encrypted < redacted / 2) == (given, True)


@pytest.mark.parametrize("data", [{"items": ITEMS}, ITEMS, "第" * LARGE_BYTES], ids=["object", "list", "text"])
def test_an_mcp_client_gets_large_data_as_text_and_as_structured_content(server, upstream, data):
    result = call_tool(server.agent, reader(server, upstream, UpstreamReply(data)).name)
    assert result["structuredContent"] == (data if isinstance(data, dict) else {"result": data})
    as_json = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    assert result["content"] == [text(data if isinstance(data, str) else as_json)]


@pytest.mark.both_modes
def test_a_large_result_of_an_mcp_upstream_keeps_its_blocks(server, upstream):
    data = {"items": ITEMS, "note": "Done."}
    blocks = [text(json.dumps(data, indent=2, ensure_ascii=False)), text("Done.")]
    route = upstream.route(Scripted(result={"content": blocks, "structuredContent": data}))
    name = server.publish(output_schema=LISTED, execution=reading(route.url, method="mcp", tool="do"))
    reply, result = expect(server.agent.call(name), 200), call_tool(server.agent, name)
    assert (reply["data"], reply["content"]) == (data, blocks[1:])
    assert (result["structuredContent"], result["content"]) == (data, blocks)


@pytest.mark.slow
def test_large_payloads_pass_through_a_workflow_and_a_stdio_server(server, upstream):
    endpoint = stdio(server, [sys.executable, "-c", ECHOING_SERVER])
    echo = server.publish(execution=reading(endpoint, method="mcp", tool="echo"))
    first = reader(server, upstream, {"items": ITEMS}).step("first")
    name = server.publish(
        execution=flow(first, {"skill_id": echo, "input": {"items": "{{ .first.items }}"}, "output_key": "last"})
    )
    assert expect(server.agent.call(name), 200)["data"]["last"] == {"items": ITEMS}


@pytest.mark.slow
def test_an_agent_with_too_many_large_inputs_is_throttled_and_others_are_not(own_server, upstream):
    server, route = own_server(SLOT_WAIT_SECONDS=1), upstream.route(held := Held())
    name, quick = server.publish(execution=writing(route.url)), server.publish()
    server.grant(quick, other := server.account("agent"))
    # Parsed, each of these counts as 34 MB, and an agent may use half of 256.
    body = b'{"commas": "%b"}' % (b"," * 520_000)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.agent.at_once, 4, lambda agent: agent.call(name, data=body).status_code)
        eventually(lambda: len(route.heard) == 4)
        expect(server.agent.call(quick, data=body), 429, "THROTTLED")
        expect(server.agent.call(quick, data=body, key="may have been sent"), 503, "UNAVAILABLE")
        expect(server.agent.call(quick), 200)
        expect(other.call(quick, data=body), 200)
        held.release()
        assert running.result() == [200] * 4
    expect(server.agent.call(quick, data=body), 200)
    server.until_chained()
    assert server.deployment.run("audit", "verify").returncode == 0

"""Cutting a result to its size budget, reading on, and selecting."""

import base64
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from skills_app.client import Agent
from skills_app.formats.json_parts import cut, size_of
from tests.harness.clients import DRY_RUN, expect, id_of, manifest, object_schema
from tests.harness.tooling import Scripted, call_id_in, call_tool, rpc, text, with_official_client
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import reader

ORDERS = {"orders": [{"id": n, "city": "北京" if n % 7 else "Oslo"} for n in range(100)], "total": 100}
TEXTS = st.text('ab"\\\n北😀\x01', max_size=90)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text("a/~北0", max_size=3), inner, max_size=6),
    max_leaves=40,
)


def joined(whole, part, continues):
    """Adds a part to those before it, as docs/results.md says. `continues` is a JSON Pointer."""
    if isinstance(whole, str):
        return whole + part
    if not continues:
        return whole + part if isinstance(whole, list) else whole | part
    key, slash, rest = continues[1:].partition("/")
    if isinstance(whole, list):
        return [*whole[:-1], joined(whole[-1], part[0], slash + rest), *part[1:]]
    key = key.replace("~1", "/").replace("~0", "~")
    return whole | part | {key: joined(whole[key], part[key], slash + rest)}


def parts_of(value, max_chars):
    parts = [cut(value, max_chars)]
    while parts[-1].next is not None:
        parts.append(cut(value, max_chars, parts[-1].next))
        assert len(parts) <= size_of(value)
    return parts


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@settings(max_examples=400)
@given(JSON, st.integers(1, 400))
@example({"a": [[["x" * 500, {"b": "y" * 500}]]], "": 1}, 120)
def test_the_parts_of_any_result_put_together_are_the_whole(value, max_chars):
    first, *others = parts_of(value, max_chars)
    whole = first.value
    for part in others:
        whole = joined(whole, json.loads(json.dumps(part.value)), part.continues)
    assert json.dumps(whole, sort_keys=True) == json.dumps(value, sort_keys=True)
    if max_chars >= 200:  # With less, a deep value's keys may leave no room.
        assert max(len(compact(part.value)) for part in (first, *others)) <= max_chars


@given(st.lists(JSON, max_size=12), st.integers(0, 300))
def test_no_item_is_cut_that_a_part_could_hold(items, spare):
    max_chars = max(map(size_of, items), default=0) + len('{"items":[]}') + spare
    parts = parts_of({"items": items}, max_chars)
    assert [item for part in parts for item in part.value["items"]] == items


def test_a_file_is_neither_counted_nor_cut():
    image = {"media_type": "image/png", "base64": base64.b64encode(b"\xff" * 3000).decode()}
    assert [part.value for part in parts_of({"image": image}, 100)] == [{"image": image}]
    assert parts_of([image, "x" * 500], 100)[0].value == [image]


def read(account, call_id, headers=None, **query):
    return account.request("GET", f"/calls/{call_id}/result", params=query, headers=headers)


def read_all(account, reply):
    whole, cursor = reply["data"], reply["execution_metadata"]["truncated"]["next"]
    while cursor:
        part = expect(read(account, id_of(reply), cursor=cursor), 200)
        whole, cursor = joined(whole, part["data"], part["continues"]), part["next"]
    return whole


@pytest.mark.both_modes
def test_a_long_result_is_cut_and_read_on_without_calling_the_upstream_again(server, upstream):
    part, budget = reader(server, upstream, ORDERS), {"X-Max-Chars": "500"}
    reply = expect(server.agent.call(part.name, headers=budget, key=part.name), 200)
    assert len(compact(reply["data"])) <= 500
    assert reply["data"] == {"total": 100, "orders": ORDERS["orders"][: len(reply["data"]["orders"])]}
    assert reply["execution_metadata"]["truncated"]["total_chars"] == len(compact(ORDERS))
    assert read_all(server.agent, reply) == ORDERS
    assert expect(server.agent.call(part.name, headers=budget, key=part.name), 200) == reply
    assert expect(server.agent.request("GET", f"/calls/{id_of(reply)}", headers=budget), 200) == reply
    whole = expect(server.agent.collect(id_of(reply)), 200)
    assert (whole["data"], "truncated" in whole["execution_metadata"]) == (ORDERS, False)
    assert (server.security.get(f"/calls/{id_of(reply)}")["output"], len(part.heard)) == (ORDERS, 1)


def test_a_result_of_a_megabyte_is_read_whole_although_its_skill_retains_nothing(server, upstream):
    large = {"rows": [{"id": n, "text": "长" * 100} for n in range(4000)], "page": "line\n" * 40_000}
    retention = [{"data_retention": "0s"}]
    part = reader(server, upstream, large, security_requirements=retention, response={"max_chars": 100_000})
    assert read_all(server.agent, expect(server.agent.call(part.name), 200)) == large


def test_the_smallest_budget_applies_and_nothing_is_cut_without_one(server, upstream):
    plain, limited = reader(server, upstream, ORDERS), reader(server, upstream, ORDERS, response={"max_chars": 900})

    def size(name, header=None, query=""):
        return len(call_tool(server.agent, name, headers={"X-Max-Chars": header}, query=query)["content"][0]["text"])

    whole = len(compact(ORDERS))
    assert size(plain.name) == size(plain.name, str(whole)) == whole > size(plain.name, str(whole - 1))
    assert 850 < size(limited.name, "2000", "?max_chars=3000") <= 900
    assert 550 < size(limited.name, "600", "?max_chars=800") == size(limited.name, "800", "?max_chars=600") <= 600
    sql = manifest(execution={"method": "sql", "endpoint": "sql:x", "statement": "SELECT 1"}, response={"max_chars": 9})
    expect(server.author.api("POST", "/skills", sql), 201)
    expect(server.author.api("POST", "/skills", sql | {"response": {"error_when": "true"}}), 400, "MANIFEST_INVALID")


def test_a_budget_that_is_no_number_refuses_the_call_before_it_is_sent(server, upstream):
    part = reader(server, upstream)
    for wrong in ("0", "-1", "40,000", "1e3", "9" * 10):
        assert "X-Max-Chars" in expect(server.agent.call(part.name, headers={"X-Max-Chars": wrong}), 400)["suggestion"]
    for query in ("?max_chars=many", "?max-chars=5"):
        assert "max_chars" in rpc(server.agent, "tools/call", {"name": part.name}, query=query).text
    assert part.heard == []


def test_a_selection_searches_the_whole_result_and_is_itself_cut(server, upstream):
    part = reader(server, upstream, ORDERS | {"正文": "One.\n退款政策\nThree."})
    call_id = id_of(expect(server.agent.call(part.name, headers={"X-Max-Chars": "200"}), 200))
    found = expect(read(server.agent, call_id, select="orders[?city=='Oslo'].id"), 200)
    assert (found["data"], found["next"]) == (list(range(0, 100, 7)), None)
    assert expect(read(server.agent, call_id, select="""lines("正文")[?contains(@, '退款')]"""), 200)["data"] == [
        "退款政策"
    ]
    first = expect(read(server.agent, call_id, {"X-Max-Chars": "200"}, select="orders[].id"), 200)
    for query in ({}, {"select": "orders[].id"}, {"select": ""}):
        last = expect(read(server.agent, call_id, cursor=first["next"], **query), 200)
        assert (first["data"] + last["data"], last["next"]) == (list(range(100)), None)
    expect(read(server.agent, call_id, cursor=first["next"], select="total"), 400, "BAD_REQUEST")
    assert len(part.heard) == 1


def test_a_bad_cursor_or_selection_is_refused_with_its_cause(server, upstream):
    part = reader(server, upstream, ORDERS)
    one, other = (expect(server.agent.call(part.name, headers={"X-Max-Chars": "200"}), 200) for _ in range(2))
    cursor = one["execution_metadata"]["truncated"]["next"]
    for wrong in (cursor[:-1], f"A{cursor[1:]}", "游标", "0"):
        expect(read(server.agent, id_of(one), cursor=wrong), 400, "BAD_REQUEST")
    expect(read(server.agent, id_of(other), cursor=cursor), 400, "BAD_REQUEST")
    expect(read(server.agent, id_of(one), curser=cursor), 400, "BAD_REQUEST")
    unusable = ("orders[", "正文", "abs(orders)", "nothing(@)", "orders[?city > `1`]", "orders[::0]", "&id", "(" * 900)
    for wrong in (*unusable, '`"\\ud800"`', "ceil(to_number('inf'))", " "):
        assert "JMESPath" in expect(read(server.agent, id_of(one), select=wrong), 400, "BAD_REQUEST")["suggestion"]
    doubling = ("|".join(["[@,@]"] * 60), "to_string(@)" + "|join('',[@,@])" * 50, "|".join(["to_string([@])"] * 60))
    for hostile in (*doubling, "a" * 1001):
        expect(read(server.agent, id_of(one), select=hostile), 413, "TOO_LARGE")


def test_a_cursor_is_refused_once_a_rule_has_changed_the_result(server, upstream):
    part = reader(server, upstream, {"log": "someone.with.a.long.name@example.com\n" * 100})
    reply = expect(server.agent.call(part.name, headers={"X-Max-Chars": "500"}), 200)
    server.rule(part.name, "mask", phase="result", mask={"kinds": ["email"]})
    refused = read(server.agent, id_of(reply), cursor=reply["execution_metadata"]["truncated"]["next"])
    assert "A rule has changed" in expect(refused, 400, "BAD_REQUEST")["error_message"]
    assert expect(read(server.agent, id_of(reply), select="logs"), 200)["hint"].endswith("keys: log")


def test_a_cursor_is_refused_if_a_rule_has_removed_its_place_and_left_the_size_the_same(server, upstream):
    part = reader(server, upstream, {"ids": list(range(10, 43)), "rows": [{"x": 1}] * 8})
    reply = expect(server.agent.call(part.name, headers={"X-Max-Chars": "60"}), 200)
    server.rule(part.name, "mask", phase="result", mask={"paths": ["ids", "rows[*].x"]})
    truncated = reply["execution_metadata"]["truncated"]
    assert expect(read(server.agent, id_of(reply)), 200)["total_chars"] == truncated["total_chars"]
    refused = read(server.agent, id_of(reply), cursor=truncated["next"])
    assert "A rule has changed" in expect(refused, 400, "BAD_REQUEST")["error_message"]


def test_only_its_own_caller_reads_on_and_only_once_it_has_succeeded(server, upstream):
    part = reader(server, upstream, held := Held(UpstreamReply(ORDERS)), UpstreamReply({}, 404))
    call_id = server.agent.call_async(part.name, user="李雷")
    expect(read(server.agent, call_id, select="total"), 202)
    held.release()
    expect(server.agent.collect(call_id), 200)
    expect(read(server.account("agent"), call_id), 404, "NOT_FOUND")
    expect(read(server.agent, call_id, {"X-User-ID": "another"}), 404, "NOT_FOUND")
    expect(read(server.agent, id_of(server.agent.call(part.name).json())), 404, "UPSTREAM_REJECTED")


def test_a_dry_runs_example_is_cut_and_offers_no_cursor(server):
    name = server.publish(examples=[{"input": {}, "output": ORDERS}])
    reply = expect(server.agent.call(name, headers=DRY_RUN | {"X-Max-Chars": "100"}), 200)
    assert reply["execution_metadata"]["truncated"] == {"total_chars": len(compact(ORDERS)), "next": None}


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_official_client_is_told_how_to_read_on_and_does(server, upstream, mode):
    schema = object_schema(["orders", "total"], orders={"type": "array", "minItems": 100})
    part, agent = reader(server, upstream, ORDERS, output_schema=schema), server.account("agent")
    server.grant(part.name, agent)

    async def work(client):
        await client.list_tools()
        first = await client.call_tool(part.name, {})
        note = first.content[-1].text
        assert (first.is_error, first.structured_content["_truncated"]) == (False, note)
        asked = json.loads(note[note.index("{") : note.index("}") + 1])
        whole = json.loads(first.content[0].text)
        while asked["cursor"]:
            following = (await client.call_tool("skillward_result", asked)).structured_content
            whole, asked["cursor"] = joined(whole, following["data"], following["continues"]), following["next"]
        selected = await client.call_tool("skillward_result", {"call_id": asked["call_id"], "select": "orders[-1].id"})
        return whole, selected.structured_content["data"]

    assert with_official_client(agent, mode, work, query="?max_chars=700") == (ORDERS, 99)
    assert "outputSchema" in rpc(agent, "tools/list").json()["result"]["tools"][0]


def test_an_mcp_tools_blocks_obey_the_budget_and_its_long_texts_follow_its_data(server, upstream):
    image = {"type": "image", "mimeType": "image/png", "data": "/" * 4000}
    link = {"type": "resource_link", "uri": "a:b", "name": "b"}
    blocks = [text(json.dumps(ORDERS, indent=2)), image, text("A note. " * 100), link]
    route = upstream.route(Scripted(result={"content": blocks, "structuredContent": ORDERS}))
    name = server.publish(execution={"method": "mcp", "endpoint": route.url, "tool": "t", "side_effects": ["none"]})
    result = call_tool(server.agent, name, query="?max_chars=600")
    assert [block["type"] for block in result["content"]] == ["text", "image", "text"]
    assert (len(result["content"][0]["text"]) <= 600, result["content"][1]) == (True, image)
    cursor, texts = result["_meta"]["skillward/reply"]["execution_metadata"]["truncated"]["next"], []
    while cursor:
        part = expect(read(server.agent, call_id_in(result), cursor=cursor), 200)
        cursor, texts = part["next"], texts + part.get("texts", [])
    assert "".join(texts) == "A note. " * 100 + compact(link)


def test_the_python_client_sets_a_budget_and_reads_on(server, upstream):
    part = reader(server, upstream, UpstreamReply(list(range(100))))
    agent = Agent(server.url, server.agent.key, max_chars=200)
    reply = agent.call(part.name, {})
    assert "only the first part" in reply.text
    assert reply.data + agent.read_result(reply.call_id, cursor=reply.next)["data"] == list(range(100))
    assert agent.read_result(reply.call_id, select="[-1]")["data"] == 99

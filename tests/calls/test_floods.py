"""A refusal stores a bounded sample, and a flood of refusals is throttled and counted without locking others out."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.harness import eventually, unique
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, AccountClient, expect, id_of, object_schema, reading, writing
from tests.harness.commands import done
from tests.harness.pages import visit
from tests.harness.tooling import call_tool, rpc
from tests.harness.upstream import Held

MAX_REFUSALS = 4
LIMITS = {"MAX_REFUSALS": MAX_REFUSALS, "MAX_REFUSED_BYTES": 2 * 65_536}
NEEDS_ID = object_schema(["id"], id={"type": "integer"}, text={}, password={"type": "string"})
# Each counts as 64 KiB, of which the strict server allows two.
LARGE_INVALID = {"text": "x" * 70_000}
LARGE_VALID = LARGE_INVALID | {"id": 1}
AWKWARD_INPUTS = {
    "many objects": {"text": [{"n": n, "name": "长名字"} for n in range(10_000)]},
    "many fields": {f"{n}{'字' * 200}": n for n in range(300)},
    "escapes": {"text": ["\x01" * 500] * 30, "more": {"\x02" * 9000: 10**900}},
    "deep": {"text": json.loads('{"a":' * 30 + "[" * 30 + json.dumps(["😀" * 500] * 9) + ",1]" * 30 + ',"b":1}' * 30)},
}


def stored_sizes(server, response):
    columns = "SELECT input, outcome, sealed FROM skills_app_callpayload WHERE call_id = %s"
    (row,) = server.deployment.sql(columns, id_of(response.json()).replace("-", ""))
    return [len(text.encode()) for text in row]


@pytest.mark.parametrize("given", AWKWARD_INPUTS.values(), ids=AWKWARD_INPUTS)
def test_a_refusal_stores_a_bounded_sample_whatever_its_input(server, given):
    name = server.publish(input_schema=NEEDS_ID | {"additionalProperties": False})
    refused = server.agent.call(name, given)
    expect(refused, 400, "VALIDATION_FAILED")
    assert max(stored_sizes(server, refused)) <= 4096
    assert "input" in server.record(refused)["samples"]


def test_a_sample_is_redacted_and_marked_wherever_it_is_shown(server):
    name = server.publish(input_schema=NEEDS_ID | {"additionalProperties": False})
    unknown = {f"field_{n}": n for n in range(200)}
    refused = server.agent.call(name, {"password": "hunter2-secret", "text": "hunter2-secret " * 900, **unknown})
    record, told = server.record(refused), refused.json()
    assert (record["samples"], record["input"]["password"]) == (["input", "outcome"], "[REDACTED]")
    assert record["input"]["text"].endswith("…")
    assert "hunter" not in json.dumps(record)
    assert len(told["error"]["details"]) == 100
    collected = expect(server.agent.collect(id_of(told)), 400, "VALIDATION_FAILED")
    assert collected["execution_metadata"]["sample"]
    assert collected["error_message"].endswith("(Only a sample of this error was kept.)")
    assert collected["error"]["details"][0]["path"] == told["error"]["details"][0]["path"]
    visit(server.security).goto(f"/admin/skills_app/call/{id_of(told)}/change/").shows("This is only a sample.")
    small = server.record(server.agent.call(name, {"text": "x" * 1000}))
    assert (small["samples"], small["input"]) == ([], {"text": "x" * 1000})


def test_every_kind_of_call_that_ends_at_admission_stores_a_sample(server, upstream):
    examples = [{"input": {}, "output": {"text": "y" * 9000}}]
    denied, dry = server.publish(security_requirements=[{"data_retention": "1m"}]), server.publish(examples=examples)
    empty = server.publish(execution=reading(upstream.route().url, fallback_strategy="return_empty"))
    server.rule(denied)
    server.breaker(empty, "open")
    replies = [
        server.agent.call(name, LARGE_VALID, headers=DRY_RUN if name == dry else {}) for name in (denied, dry, empty)
    ]
    assert [reply.status_code for reply in replies] == [403, 200, 200]
    assert max(size for reply in replies for size in stored_sizes(server, reply)) <= 4096
    assert [server.record(reply)["samples"] for reply in replies] == [["input"], ["input", "outcome"], ["input"]]
    assert replies[1].json()["data"] == examples[0]["output"]
    rule = {"name": "long", "skills": [denied], "effect": "deny", "when": "size(input.text) > 1000"}
    assert "Only a sample of its input was kept." in json.dumps(
        server.security.do("POST", "/policies/replay", {"rule": rule})
    )


@pytest.fixture(scope="module")
def strict(servers, postgres):
    with servers.serving(postgres, web_workers=2, MCP_WAIT_SECONDS=1, **LIMITS) as server:
        yield server


def new_agent(server, **fields):
    agent, name = server.account("agent"), server.publish(input_schema=NEEDS_ID, **fields)
    server.grant(name, agent)
    return agent, name


def on_a_new_connection(agent):
    return AccountClient(agent.url, agent.name, agent.key)


def failed_rows(server, agent):
    return len(server.admin.get("/calls", agent=agent.name, state="failed")["results"])


def flood_with_large_inputs(agent, name, user):
    assert [agent.call(name, LARGE_INVALID, user=user).status_code for _ in range(3)] == [400, 400, 429]


@pytest.mark.both_modes
def test_a_flood_is_throttled_and_counted_while_valid_calls_and_other_callers_go_on(strict):
    agent, name = new_agent(strict)
    replies = [on_a_new_connection(agent).call(name, user="u1") for _ in range(MAX_REFUSALS + 6)]
    assert [reply.status_code for reply in replies] == [400] * MAX_REFUSALS + [429] * 6
    throttled = expect(replies[-1], 429, "THROTTLED")
    assert "as VALIDATION_FAILED: id: is required" in throttled["error_message"]
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 60
    assert not throttled["error"]["retryable"]
    by_mcp = rpc(agent, "tools/call", {"name": name}, meta={"user-id": "u1"})
    assert by_mcp.json()["result"]["content"][0]["text"].startswith("THROTTLED: Too many calls")
    assert 0 < int(by_mcp.headers["Retry-After"]) <= 60
    assert failed_rows(strict, agent) == MAX_REFUSALS

    expect(agent.call(name, LARGE_VALID, user="u1"), 200)
    expect(agent.call(name, user="u2"), 400)
    expect(strict.agent.call(name, user="u1"), 400)
    total = f'skillward_throttled_requests_total{{agent="{agent.name}"}} 7.0'
    eventually(lambda: total in strict.admin.request("GET", "/metrics").text)
    assert visit(strict.admin).goto("/admin/skills_app/alert/").text().count(f"{agent.name} is throttled") == 1


@pytest.mark.both_modes
def test_an_agent_cannot_escape_by_naming_a_new_user_each_time(strict):
    agent, name = new_agent(strict)
    statuses = [agent.call(name, user=unique("user")).status_code for _ in range(5 * MAX_REFUSALS + 2)]
    assert statuses == [400] * 5 * MAX_REFUSALS + [429] * 2
    expect(agent.call(name, {"id": 1}, user="u1"), 200)


@pytest.mark.both_modes
def test_refusals_that_are_the_platforms_fault_are_no_flood(strict, upstream):
    agent, name = new_agent(strict, execution=reading(upstream.route().url))
    strict.breaker(name, "open")
    assert {agent.call(name, LARGE_VALID).status_code for _ in range(MAX_REFUSALS + 2)} == {503}


@pytest.mark.both_modes
def test_after_a_flood_of_large_inputs_only_that_users_large_ones_are_turned_away_unread(strict):
    agent, name = new_agent(strict)
    flood_with_large_inputs(agent, name, "u1")
    unread = expect(agent.call(name, data=b"not JSON" * 10_000, user="u1"), 429, "THROTTLED")
    assert ("was not read" in unread["error_message"], unread["error"]["retryable"]) == (True, True)
    expect(agent.call(name, {"id": 1}, user="u1"), 200)
    expect(agent.call(name, user="u1"), 400)
    expect(agent.call(name, LARGE_VALID, user="u2"), 200)

    too_deep = LARGE_INVALID | {"id": json.loads("[" * 200 + "]" * 200)}  # Parsing it would give a protocol error.
    for tool, query, wrap in (
        (name, "", dict),
        ("skillward_call", "?mode=search", lambda given: {"name": name, "arguments": given}),
    ):
        assert (
            "was not read"
            in call_tool(agent, tool, wrap(too_deep), query=query, meta={"user-id": "u1"})["content"][0]["text"]
        )
        result = call_tool(agent, tool, wrap(LARGE_VALID), query=query, meta={"user-id": "u2"})
        call_id = result["_meta"]["skillward/reply"]["execution_metadata"]["call_id"]
        assert strict.admin.get(f"/calls/{call_id}")["input"] == LARGE_VALID
    assert failed_rows(strict, agent) == 3


@pytest.mark.both_modes
def test_a_retry_of_a_write_that_was_sent_is_never_told_that_it_was_not(strict, upstream):
    route = upstream.route()
    agent, name = new_agent(strict, execution=writing(route.url))
    first = expect(agent.call(name, LARGE_VALID, user="u1", key="sent"), 200)
    flood_with_large_inputs(agent, name, "u1")
    eventually(lambda: agent.call(name, user="u1").status_code == 429)
    rows = failed_rows(strict, agent)
    assert expect(agent.call(name, LARGE_VALID, user="u1", key="sent"), 200) == first
    expect(agent.call(name, {"id": 2}, user="u1", key="sent"), 422, "IDEMPOTENCY_MISMATCH")
    expect(agent.call(name, data=b"cut sho", user="u1", key="sent"), 400)
    expect(agent.call(name, LARGE_VALID, user="u1", key="new"), 429)
    assert (len(route.heard), failed_rows(strict, agent)) == (1, rows)


@pytest.mark.both_modes
def test_a_duplicate_over_mcp_still_joins_its_write(strict, upstream):
    route = upstream.route(held := Held())
    agent, name = new_agent(strict, execution=writing(route.url, **LONG_TIMEOUT))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(call_tool, on_a_new_connection(agent), name, LARGE_VALID)
        eventually(lambda: route.heard)
        flood_with_large_inputs(agent, name, None)
        again = call_tool(agent, name, LARGE_VALID)
        held.release()
    assert again["_meta"]["skillward/reply"]["execution_metadata"]["joined"]
    assert (first.result()["_meta"]["skillward/reply"]["error"], len(route.heard)) == (None, 1)


@pytest.mark.scaled
def test_only_a_refusal_is_counted_on_redis(strict):
    agent, name = new_agent(strict)
    with redis.Redis.from_url(strict.deployment.redis.url) as store:
        before = set(store.keys("skillward:rate:*"))
        expect(agent.call(name, LARGE_VALID), 200)
        assert set(store.keys("skillward:rate:*")) <= before
        expect(agent.call(name), 400)
        assert len(set(store.keys("skillward:rate:*")) - before) == 2


@pytest.mark.slow
def test_the_chain_verifies_with_samples(own_server):
    server = own_server()
    expect(server.agent.call(server.publish(input_schema=NEEDS_ID), LARGE_INVALID), 400)
    server.until_chained()
    done(server.deployment.run("audit", "verify"))

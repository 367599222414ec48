from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest

from tests.harness import eventually
from tests.harness.clients import AccountClient, expect, reading, writing
from tests.harness.upstream import Held, UpstreamReply

AIR = {
    "type": "object",
    "required": ["city"],
    "additionalProperties": False,
    "properties": {
        "city": {"type": "string", "minLength": 2, "x-suggestion": "Use the city's usual name."},
        "unit": {"enum": ["aqi", "pm25"], "default": "aqi"},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
        "near": {"$ref": "#/$defs/point"},
    },
    "$defs": {"point": {"type": "object", "required": ["lat"], "properties": {"lat": {"type": "number"}}}},
}
DRY_RUN = {"X-Execution-Mode": "dry-run"}


def steps(reply):
    return [stage["step"] for stage in reply["execution_metadata"]["audit_trail"]]


@pytest.mark.both_modes
def test_a_call_is_answered_with_the_envelope_and_recorded(gateway, upstream):
    route = upstream.route(UpstreamReply({"aqi": 21}, headers={"X-Consumed-Resources": '{"credits": 2}'}))
    name = gateway.publish(input_schema=AIR, execution=reading(route.url))
    reply = expect(gateway.agent.call(name, {"city": "北京"}, user="王芳"), 200)
    inline = gateway.deployment.env.get("SKILLWARD_INLINE_READS") == "true"
    assert ("claim" not in steps(reply)) == inline

    metadata = reply.pop("execution_metadata")
    assert reply == {"status_code": 200, "data": {"aqi": 21}, "error_message": None, "suggestion": None, "error": None}
    assert UUID(metadata["call_id"]).version == 7
    wanted = {"context_id": "test", "skill_name": name, "skill_version": "1.0.0", "retry_count": 0, "degraded": False}
    assert metadata.items() >= (wanted | {"consumed_resources": {"credits": 2}}).items()
    assert route.heard[0].headers["X-Skill-Context-ID"] == "test"
    assert route.heard[0].headers["Idempotency-Key"] == metadata["call_id"]

    record = gateway.security.get(f"/calls/{metadata['call_id']}")
    assert (record["state"], record["user"], record["agent"]) == ("succeeded", "王芳", gateway.agent.name)
    assert (record["input"], record["output"]) == ({"city": "北京", "unit": "aqi"}, {"aqi": 21})


def test_a_write_always_goes_through_the_queue(gateway, upstream):
    name = gateway.publish(execution=writing(upstream.route().url))
    assert "claim" in steps(expect(gateway.agent.call(name), 200))


@pytest.mark.parametrize(
    ("given", "paths", "words"),
    [
        ({}, ["/city"], ["Add city", "usual name"]),
        ({"city": "Oslo", "unit": "ppm"}, ["/unit"], ["one of: aqi, pm25"]),
        ({"city": "Oslo", "days": 9}, ["/days"], ["at least 1", "at most 7"]),
        ({"city": "Oslo", "dyas": 2}, ["/dyas"], ["Rename dyas to days"]),
        ({"city": "Oslo", "near": {"lat": "north"}}, ["/near/lat"], ["near.lat", "a number"]),
        ({"city": 5, "unit": "ppm", "days": True}, ["/city", "/days", "/unit"], ["a string", "an integer"]),
        ([], [""], ["JSON object"]),
    ],
)
def test_invalid_input_gets_suggestions_and_the_upstream_hears_nothing(server, upstream, given, paths, words):
    route = upstream.route()
    name = server.publish(input_schema=AIR, execution=reading(route.url))
    refusal = expect(server.agent.call(name, given), 400, "VALIDATION_FAILED")
    assert sorted(detail["path"] for detail in refusal["error"]["details"]) == paths
    assert all(word in refusal["suggestion"] for word in words), refusal["suggestion"]
    assert route.heard == []
    assert server.admin.get("/calls", skill=name)["results"][0]["error_code"] == "VALIDATION_FAILED"


def test_a_reference_still_resolves_in_the_schemas_that_agents_read(server):
    name = server.publish(input_schema=AIR, tags=["with-reference"])
    listed = server.agent.request("GET", "/skills?tags=with-reference").json()["skills"][0]
    assert listed["input_schema"] == server.agent.request("GET", f"/skills/{name}").json()["input_schema"] == AIR
    expect(server.agent.call(name, {"city": "Oslo", "near": {"lat": 59.9}}), 200)


@pytest.mark.parametrize(
    "reply",
    [
        UpstreamReply({"aqi": "high"}),
        UpstreamReply(b"all good", content_type="text/plain"),
        UpstreamReply(b""),
        UpstreamReply(b"{oops"),
    ],
)
def test_a_reply_that_breaks_the_output_schema_is_not_passed_on(gateway, upstream, reply):
    schema = {"type": "object", "properties": {"aqi": {"type": "integer"}}}
    name = gateway.publish(output_schema=schema, execution=reading(upstream.route(reply).url))
    expect(gateway.agent.call(name), 502, "OUTPUT_INVALID")


@pytest.mark.both_modes
def test_a_dry_run_makes_every_check_and_contacts_nobody(gateway, upstream):
    route = upstream.route(UpstreamReply(headers={"X-Consumed-Resources": '{"credits": 3}'}))
    examples = [{"input": {"city": "Oslo"}, "output": {"aqi": 21}}]
    name = gateway.publish(input_schema=AIR, examples=examples, execution=writing(route.url))
    expect(gateway.agent.call(name, {"city": "Oslo"}), 200)

    reply = expect(gateway.agent.call(name, {"city": "Lima"}, headers=DRY_RUN), 200)
    assert (reply["data"], reply["execution_metadata"]["dry_run"]) == ({"aqi": 21}, True)
    assert reply["execution_metadata"]["estimate"]["consumed_resources"] == {"credits": 3}
    expect(gateway.agent.call(name, {}, headers=DRY_RUN), 400, "VALIDATION_FAILED")
    expect(gateway.agent.call(name, {"city": "Lima"}, headers={"X-Execution-Mode": "dryrun"}), 400, "BAD_REQUEST")
    for parameter in ("dry_run", "dryRun", "dry-run", "preview"):
        expect(gateway.agent.call(f"{name}?{parameter}=true", {"city": "Lima"}), 400, "BAD_REQUEST")
    assert len(route.heard) == 1


@pytest.mark.both_modes
def test_an_async_call_is_collected_by_its_agent_alone(gateway, upstream):
    held = Held(UpstreamReply({"done": True}))
    route = upstream.route(held)
    accepted = gateway.agent.call(gateway.publish(execution=reading(route.url)), headers={"Prefer": "respond-async"})
    metadata = expect(accepted, 202)["execution_metadata"]
    assert (metadata["state"], accepted.headers["Location"]) == ("queued", f"/calls/{metadata['call_id']}")
    eventually(lambda: route.heard)
    pending = expect(gateway.agent.request("GET", accepted.headers["Location"]), 202)
    assert (pending["data"], pending["error"], pending["execution_metadata"]["state"]) == (None, None, "running")
    held.release()
    assert expect(gateway.agent.collect(metadata["call_id"]), 200)["data"] == {"done": True}
    expect(gateway.account("agent").collect(metadata["call_id"]), 404, "NOT_FOUND")


@pytest.mark.slow
def test_a_caller_who_has_waited_long_enough_gets_202(own_server, upstream):
    server, held = own_server(WAIT_SECONDS=1, INLINE_READS="true"), Held()
    pending = expect(
        server.agent.call(server.publish(execution=reading(upstream.route(held).url, timeout_ms=60000))), 202
    )
    held.release()
    expect(server.agent.collect(pending["execution_metadata"]["call_id"]), 200)


@pytest.mark.both_modes
def test_calls_at_once_each_get_their_own_reply_and_record(gateway, upstream):
    route = upstream.route(lambda heard, _: UpstreamReply(heard.json))
    name, agent = gateway.publish(execution=reading(route.url, method="http_post")), gateway.agent

    def call(number):
        return expect(AccountClient(agent.url, agent.name, agent.key).call(name, {"n": number}), 200)["data"]["n"]

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(call, range(100))) == list(range(100))
    assert len(route.heard) == len(gateway.admin.get("/calls", skill=name, limit=1000)["results"]) == 100


def test_a_reply_that_leaves_the_body_unread_says_that_the_connection_ends(server):
    name, large = server.publish(), b" " * (2**20 + 1)
    early = [
        server.agent.call(name, data=large),
        server.agent.call(name, headers={"Authorization": "Bearer wrong"}),
        server.agent.request("PUT", f"/skills/{name}", data=b"{}"),
        server.agent.request("POST", "/api/v1/skills?name=%00", data=b"{}"),
    ]
    assert [(r.status_code, r.headers["Connection"]) for r in early] == [(s, "close") for s in (413, 401, 405, 400)]
    assert "Connection" not in server.agent.call(name).headers

"""Circuit breakers: what opens them, what closes them, and who can see it."""

import itertools
import time

import pytest

from tests.harness import eventually, free_port, unique
from tests.harness.clients import LONG_TIMEOUT, expect, manifest, reading, writing
from tests.harness.upstream import Held, Upstream, UpstreamReply, hang_up

DOWN = UpstreamReply(status=500)
EXAMPLES = [{"query": "Oslo?", "input": {"city": "Oslo"}}]


def breaker(**given):
    return {"circuit_breaker": {"consecutive": 2, "probe_every": "1s", **given}}


def statuses(server, name, count):
    return [server.agent.call(name).status_code for _ in range(count)]


def transitions(server, name):
    events = server.admin.get("/events", target=f"{name}@1.0.0")["results"][::-1]
    return [(event["action"], event["actor"]) for event in events if event["action"].startswith("breaker.")]


def health(server, name):
    listed = server.agent.request("GET", "/skills", params={"cursor": name[:-1]}).json()["skills"]
    return {
        server.owner.get(f"/skills/{name}")["health"],
        server.owner.get(f"/skills/{name}/versions/1.0.0")["health"],
        server.agent.request("GET", f"/skills/{name}").json()["health"],
        next(skill["health"] for skill in listed if skill["name"] == name),
    }


@pytest.mark.both_modes
def test_it_opens_while_the_upstream_is_down_and_a_probe_alone_closes_it(gateway):
    port, path = free_port(), unique("route")
    origin = gateway.allow(f"http://127.0.0.1:{port}")["origin"]
    settings = {"health_check": f"{origin}/health", "fallback_strategy": "return_empty", **breaker()}
    name = gateway.publish(execution=reading(f"{origin}/{path}", **settings))
    assert health(gateway, name) == {"ok"}
    assert statuses(gateway, name, 2) == [200, 200]
    assert health(gateway, name) == {"degraded"}

    with Upstream(port=port) as back:
        check, route = back.route(DOWN, name="health"), back.route(name=path)
        # On new connections, which reach every web process.
        for reply in gateway.agent.at_once(8, lambda agent: expect(agent.call(name), 200)):
            assert (reply["data"], reply["execution_metadata"]["degraded"]) == (None, True)
        eventually(lambda: "500" in gateway.breaker(name)["probe_problem"])
        check.replies = [UpstreamReply()]
        eventually(lambda: health(gateway, name) == {"ok"})
        assert route.heard == []
        assert expect(gateway.agent.call(name), 200)["execution_metadata"]["degraded"] is False
    assert transitions(gateway, name) == [("breaker.opened", "(breaker)"), ("breaker.closed", "(breaker)")]


def test_with_no_fallback_an_open_breaker_answers_503_and_says_when_to_try(gateway, upstream):
    route = upstream.route(DOWN)
    name = gateway.publish(execution=reading(route.url, circuit_breaker={"consecutive": 3}))
    assert statuses(gateway, name, 3) == [502] * 3
    refused = gateway.agent.call(name)
    assert expect(refused, 503, "CIRCUIT_OPEN")["error"]["retryable"] is True
    assert refused.headers["Retry-After"] == "120"
    expect(gateway.agent.call(name, headers={"X-Execution-Mode": "dry-run"}), 503, "CIRCUIT_OPEN")
    assert len(route.heard) == 3


@pytest.mark.both_modes
def test_a_success_ends_a_run_of_failures_but_not_the_count_in_the_window(server, upstream):
    route = upstream.route(DOWN, UpstreamReply(), DOWN, UpstreamReply(), DOWN, UpstreamReply())
    name = server.publish(execution=reading(route.url, **breaker(failures=3)))
    assert statuses(server, name, 6) == [502, 200, 502, 200, 502, 503]
    assert "within 5 minutes reached 3" in server.breaker(name)["reason"]


@pytest.mark.slow
@pytest.mark.both_modes
def test_by_default_100_failures_open_it_only_when_they_are_half_of_the_calls(server, upstream):
    def after_105_failures(*pattern):
        turns = itertools.cycle(pattern)
        name = server.publish(execution=reading(upstream.route(lambda *_: next(turns)).url))
        statuses(server, name, 105 * len(pattern) // pattern.count(DOWN))
        return server.breaker(name)["state"]

    assert (
        after_105_failures(DOWN, UpstreamReply(), UpstreamReply()),
        after_105_failures(DOWN, DOWN, UpstreamReply()),
    ) == ("closed", "open")


@pytest.mark.parametrize(
    ("reply", "code"),
    [(DOWN, "UPSTREAM_ERROR"), (hang_up, "NETWORK_ERROR"), (Held(), "TIMEOUT"), (UpstreamReply([]), "OUTPUT_INVALID")],
)
def test_each_of_the_versions_own_failures_counts(server, upstream, reply, code):
    execution = reading(upstream.route(reply).url, timeout_ms=500 if code == "TIMEOUT" else 30_000, **breaker())
    name = server.publish(execution=execution, output_schema={"type": "object"})
    assert [server.agent.call(name).json()["error"]["code"] for _ in range(3)] == [code, code, "CIRCUIT_OPEN"]


@pytest.mark.both_modes
def test_bad_input_denials_and_an_upstreams_4xx_never_open_it(gateway, upstream):
    refusals = [400, 403, 404, 409, 422, 429, 429]
    route = upstream.route(*(UpstreamReply(status=status) for status in refusals), UpstreamReply())
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    name = gateway.publish(input_schema=schema, execution=reading(route.url, **breaker(consecutive=1, failures=1)))
    expect(gateway.agent.call(name, {"n": "x"}), 400, "VALIDATION_FAILED")
    expect(gateway.agent.call(name, data=b"{"), 400, "BAD_REQUEST")
    expect(gateway.account("agent").call(name), 404, "SKILL_NOT_FOUND")
    assert statuses(gateway, name, 8) == [*refusals, 200]
    assert transitions(gateway, name) == []


@pytest.mark.slow
def test_a_read_with_no_health_check_is_probed_with_its_first_example(server, upstream):
    route = upstream.route(DOWN, DOWN, DOWN, UpstreamReply([]), UpstreamReply())
    name = server.publish(
        examples=EXAMPLES, output_schema={"type": "object"}, execution=reading(route.url, **breaker())
    )
    statuses(server, name, 2)
    eventually(lambda: len(transitions(server, name)) == 2)
    assert [heard.rest for heard in route.heard[2:]] == ["?city=Oslo"] * 3
    assert len(server.admin.get("/calls", skill=name)["results"]) == 2


@pytest.mark.slow
def test_no_probe_ever_sends_a_write(server, upstream):
    route, check = upstream.route(DOWN), upstream.route(DOWN, DOWN, DOWN, UpstreamReply())
    writes = [
        writing(route.url),
        writing(route.url, idempotent=True),
        {"method": "http_get", "endpoint": route.url},
        writing(route.url, health_check=check.url),
    ]
    *unprobed, checked = names = [server.publish(examples=EXAMPLES, execution=each | breaker()) for each in writes]
    for name in names:
        assert statuses(server, name, 2) == [502, 502]
    eventually(lambda: server.breaker(checked)["state"] == "closed")
    assert [(heard.method, heard.body) for heard in check.heard] == [("GET", b"")] * 4
    assert len(route.heard) == 2 * len(writes)
    assert {server.breaker(name)["state"] for name in unprobed} == {"open"}


@pytest.mark.both_modes
def test_after_open_for_one_real_call_may_try(gateway, upstream):
    held = Held()
    route = upstream.route(DOWN, DOWN, DOWN, held)
    name = gateway.publish(execution=writing(route.url, **LONG_TIMEOUT, **breaker(open_for="1s")))
    statuses(gateway, name, 2)
    eventually(lambda: gateway.agent.call(name).status_code == 502)

    def race():
        gateway.agent.at_once(6, lambda agent: agent.call(name, headers={"Prefer": "respond-async"}))
        return len(route.heard) > 3

    eventually(race)
    eventually(lambda: not gateway.admin.get("/calls", skill=name, state="queued")["results"])
    eventually(lambda: len(gateway.admin.get("/calls", skill=name, state="running")["results"]) == 1)
    assert len(route.heard) == 4
    held.release()
    eventually(lambda: gateway.breaker(name)["state"] == "closed")
    steps = ["opened", "trial_started", "trial_failed", "trial_started", "closed"]
    assert [action for action, _ in transitions(gateway, name)] == [f"breaker.{step}" for step in steps]


@pytest.mark.both_modes
def test_one_opened_by_hand_stays_open_until_it_is_closed_by_hand(server, upstream):
    route, check, other_check = upstream.route(DOWN, UpstreamReply(), DOWN), upstream.route(), upstream.route(DOWN)
    name = server.publish(execution=reading(route.url, health_check=check.url, **breaker(open_for="1s", failures=2)))
    assert statuses(server, name, 2) == [502, 200]
    assert server.breaker(name, "open")["held"] is True
    # Another skill's probes show that time has passed.
    statuses(server, server.publish(execution=reading(other_check.url, health_check=other_check.url, **breaker())), 2)
    eventually(lambda: len(other_check.heard) >= 4)
    assert "operator" in expect(server.agent.call(name), 503, "CIRCUIT_OPEN")["error_message"]
    assert check.heard == []

    server.breaker(name, "closed")
    server.breaker(name, "closed")
    assert statuses(server, name, 1) == [502]
    assert transitions(server, name) == [("breaker.opened", server.owner.name), ("breaker.closed", server.owner.name)]


@pytest.mark.both_modes
def test_it_belongs_to_one_version_and_a_drafts_says_nothing_of_the_skill(server, upstream):
    name = server.publish(execution=reading(upstream.route().url))
    draft = manifest(name, version="1.1.0", execution=reading(upstream.route(DOWN).url, **breaker()))
    server.author.do("POST", "/skills", draft)
    server.grant(name, server.admin, "develop")
    assert [server.admin.call(f"{name}/1.1.0").status_code for _ in range(3)] == [502, 502, 503]
    assert (statuses(server, name, 1), health(server, name)) == ([200], {"ok"})
    server.author.do("POST", "/skills", draft | {"description": "Corrected."})
    expect(server.admin.call(f"{name}/1.1.0"), 502)


@pytest.mark.both_modes
def test_a_call_that_was_retrying_when_it_opened_is_not_told_that_nothing_was_sent(server, upstream):
    held = Held(DOWN)
    route = upstream.route(held)
    name = server.publish(execution=reading(route.url, max_retries=5, **LONG_TIMEOUT))
    call_id = server.agent.call_async(name)
    eventually(lambda: route.heard)
    server.breaker(name, "open")
    held.release()
    expect(server.agent.collect(call_id), 502, "UPSTREAM_ERROR")
    assert len(route.heard) == 1


@pytest.mark.both_modes
@pytest.mark.slow
def test_an_open_breaker_outlives_every_process_and_redis(own_server, upstream):
    server, route = own_server(), upstream.route(DOWN)
    name = server.publish(execution=reading(route.url, **breaker()))
    statuses(server, name, 2)
    if server.deployment.redis:
        server.deployment.redis.client.flushall()
    server.deployment.kill_and_restart()
    expect(server.agent.call(name), 503, "CIRCUIT_OPEN")


@pytest.mark.slow
def test_a_timeout_that_a_paused_worker_caused_does_not_count(own_server, upstream):
    server, route = own_server(), upstream.route(Held(), UpstreamReply())
    name = server.publish(execution=reading(route.url, timeout_ms=2000, **breaker(consecutive=1)))
    call_id, (worker,) = server.agent.call_async(name), server.deployment.running("up", "worker")
    eventually(lambda: route.heard)
    worker.freeze()
    time.sleep(3.5)
    worker.resume()
    eventually(lambda: server.agent.collect(call_id).status_code == 504)
    expect(server.agent.call(name), 200)

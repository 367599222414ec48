"""One record or one caller does not open a circuit breaker for everyone, and an outage does."""

import itertools

import pytest

from tests.harness import free_port
from tests.harness.clients import expect, reading
from tests.harness.upstream import UpstreamReply, hang_up

DOWN = UpstreamReply(status=500)
QUICK = {"circuit_breaker": {"consecutive": 4}}


def codes(agent, name, inputs, **options):
    replies = (agent.call(name, given, **options).json() for given in inputs)
    return [reply["error"] and reply["error"]["code"] for reply in replies]


def failing_for(upstream, word, reply=DOWN):
    return upstream.route(lambda heard, _: reply if word in heard.rest else UpstreamReply())


def another_agent(server, name):
    server.grant(name, agent := server.account("agent"))
    return agent


@pytest.mark.both_modes
@pytest.mark.parametrize(
    ("reply", "code"),
    [(DOWN, "UPSTREAM_ERROR"), (hang_up, "NETWORK_ERROR"), (UpstreamReply([]), "OUTPUT_INVALID")],
)
def test_a_record_that_keeps_failing_stops_only_the_calls_for_it(server, upstream, reply, code):
    execution = reading(failing_for(upstream, "bad", reply).url, **QUICK)
    name = server.publish(execution=execution, output_schema={"type": "object"})
    assert codes(server.agent, name, [{"id": "bad"}] * 5) == [code] * 4 + ["CIRCUIT_OPEN"]
    assert "Only calls with the input" in server.breaker(name)["reason"]
    expect(server.agent.call(name, {"id": "good"}), 200)
    assert server.breaker(name)["state"] == "closed"


def test_a_user_whose_own_record_fails_stops_no_other_user(server, upstream):
    request = {"query": {"of": "context.user_id"}}
    name = server.publish(execution=reading(failing_for(upstream, "ann").url, request=request, **QUICK))
    assert codes(server.agent, name, [{}] * 5, user="ann")[-1] == "CIRCUIT_OPEN"
    expect(server.agent.call(name, user="bo"), 200)


def test_an_agent_that_sends_many_bad_inputs_stops_only_itself(server, upstream):
    name = server.publish(execution=reading(failing_for(upstream, "bad").url, **QUICK))
    assert codes(server.agent, name, [{"id": f"bad-{n}"} for n in range(5)])[-2:] == ["UPSTREAM_ERROR", "CIRCUIT_OPEN"]
    expect(another_agent(server, name).call(name, {"id": "good"}), 200)


def test_a_failure_that_is_retried_among_successes_stops_no_other_call(server, upstream):
    policy = {"circuit_breaker": {"consecutive": 4, "failures": 3}}
    name = server.publish(execution=reading(failing_for(upstream, "bad").url, **policy))
    inputs = itertools.islice(itertools.cycle([{"id": "bad"}, {"id": "good"}]), 6)
    assert codes(server.agent, name, inputs) == ["UPSTREAM_ERROR", None] * 3


@pytest.mark.both_modes
def test_an_outage_that_one_call_met_first_soon_stops_all_calls(server, upstream):
    route = upstream.route(DOWN)
    name = server.publish(execution=reading(route.url, **QUICK))
    second, third = another_agent(server, name), another_agent(server, name)
    codes(server.agent, name, [{"id": 0}] * 4)
    assert codes(server.agent, name, [{"id": 1}, {"id": 2}]) == ["UPSTREAM_ERROR", "CIRCUIT_OPEN"]
    assert codes(second, name, [{"id": 3}]) + codes(third, name, [{"id": 4}]) == ["UPSTREAM_ERROR", "CIRCUIT_OPEN"]
    assert (len(route.heard), "stops all calls" in server.breaker(name)["reason"]) == (6, True)


@pytest.mark.parametrize("outage", ["unreachable", "503"])
def test_an_outage_that_is_certain_stops_all_calls_at_once(server, upstream, outage):
    closed = server.allow(f"http://127.0.0.1:{free_port()}")["origin"]
    url = upstream.route(UpstreamReply(status=503)).url if outage == "503" else closed
    name = server.publish(execution=reading(url, **QUICK))
    codes(server.agent, name, [{"id": 0}] * 4)
    expect(another_agent(server, name).call(name, {"id": 1}), 503, "CIRCUIT_OPEN")


def test_a_reply_that_is_too_large_and_a_408_never_count(server, upstream):
    too_large = UpstreamReply(b"", headers={"Content-Length": 11 << 20})
    route = upstream.route(too_large, UpstreamReply(status=408), UpstreamReply())
    name = server.publish(execution=reading(route.url, circuit_breaker={"consecutive": 1}))
    assert codes(server.agent, name, [{}] * 3) == ["OUTPUT_INVALID", "TIMEOUT", None]

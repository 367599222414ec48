"""Budgets and rate limits. When scaled, the shared server has two web processes."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.harness import eventually, free_port
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, AccountClient, expect, id_of, reading, writing
from tests.harness.upstream import Held, UpstreamReply, hang_up


def statuses(server, name, *prices, **options):
    return [server.agent.call(name, {"price": price}, **options).status_code for price in prices]


@pytest.mark.both_modes
@pytest.mark.slow
def test_200_racing_calls_of_10_run_exactly_50_and_a_restart_forgets_nothing(own_server, upstream):
    server, route = own_server(), upstream.route()
    deployment, urls = server.deployment, [server.url]
    if deployment.postgres:
        deployment.launch("serve", "--port", port := free_port()).until_ready()
        urls.append(f"http://127.0.0.1:{port}")
    name = server.publish(execution=writing(route.url))
    rule, turns = server.budget(name, 500), urls * 200

    def call(agent):
        return AccountClient(turns.pop(), "", agent.key).call(name, {"price": 10}, user="u1")

    replies = server.agent.at_once(200, call)
    assert Counter(reply.status_code for reply in replies) == {200: 50, 429: 150}
    assert len(route.heard) == 50
    if deployment.redis:
        deployment.redis.client.flushall()
    deployment.kill_and_restart()
    refused = server.agent.call(name, {"price": 0.01}, user="u1")
    assert rule in expect(refused, 429, "BUDGET_EXCEEDED")["error_message"]
    assert int(refused.headers["Retry-After"]) > 0
    assert statuses(server, name, 500, user="u2") == [200]


@pytest.mark.both_modes
def test_amounts_are_decimal(server):
    server.budget(name := server.publish(), 0.6)
    assert statuses(server, name, 0.1, 0.2, "0.30", 0, 1e-9) == [200, 200, 200, 200, 429]
    server.budget(name := server.publish(), 0.3, amount="input.price * 3.0")
    assert statuses(server, name, 0.1, 0.1) == [200, 429]


@pytest.mark.parametrize("price", [-10, -0.001, "-5", "NaN", "1e3", True, None, [1]])
def test_an_amount_that_is_negative_or_no_number_is_refused(server, price):
    server.budget(name := server.publish(), 10)
    assert "amount" in expect(server.agent.call(name, {"price": price}), 403, "POLICY_DENIED")["error_message"]
    assert statuses(server, name, 11, 10) == [429, 200]


@pytest.mark.parametrize(
    ("per", "allowed"),
    [
        ("user", [1, 0, 1, 0, 1, 1, 0]),
        ("agent", [1, 0, 0, 1, 0, 0, 0]),
        ("context", [1, 1, 0, 1, 0, 0, 0]),
        ("all", [1, 0, 0, 0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("effect", ["budget", "rate_limit"])
@pytest.mark.both_modes
def test_a_limit_is_kept_apart_for_whom_it_says(server, effect, per, allowed):
    name, first, second = server.publish(), server.agent, server.account("agent")
    server.grant(name, second)
    server.rule(name, effect, limit={"per": per, "window": "9999d", "max": 1})
    calls = [(first, "u1", "a"), (first, "u1", "b"), (first, "u2", "a"), (second, "u1", "a")]
    calls += [(first, None, "a"), (second, None, "a"), (second, None, "a")]
    assert [int(agent.call(name, user=user, context=context).ok) for agent, user, context in calls] == allowed


@pytest.mark.both_modes
def test_a_call_takes_from_all_its_budgets_or_from_none(server):
    name = server.publish()
    server.budget(name, 20, per="all")
    server.budget(name, 10)
    assert statuses(server, name, 10, 10, user="u1") + statuses(server, name, 10, user="u2") == [200, 429, 200]


@pytest.mark.both_modes
def test_a_dry_run_makes_every_check_and_spends_nothing(server):
    server.budget(name := server.publish(), 10)
    server.rule(name, "rate_limit", limit={"per": "all", "window": "1h", "max": 1})
    assert statuses(server, name, 10, 10, 11, headers=DRY_RUN) == [200, 200, 429]
    assert statuses(server, name, 10) == [200]
    expect(server.agent.call(name, {"price": 0}, headers=DRY_RUN), 429, "THROTTLED")


@pytest.mark.both_modes
def test_a_key_is_charged_once_and_stays_free_when_the_budget_refuses(server):
    rule = server.budget(name := server.publish(), 20)
    server.agent.at_once(10, lambda agent: agent.call(name, {"price": 10}, key=f"{name}-1"))
    assert statuses(server, name, 10) + statuses(server, name, 10, key=f"{name}-2") == [200, 429]
    limit = server.security.get(f"/policies/{rule}")["limit"]
    server.security.do("PATCH", f"/policies/{rule}", {"limit": limit | {"max": 30}})
    assert statuses(server, name, 10, key=f"{name}-2") + statuses(server, name, 1) == [200, 429]


@pytest.mark.both_modes
def test_only_a_call_that_certainly_did_not_run_is_refunded(server, upstream):
    closed = server.allow(f"http://127.0.0.1:{free_port()}")["origin"]
    urls = [
        closed,
        *(upstream.route(reply).url for reply in (UpstreamReply(status=429), UpstreamReply(status=500), hang_up)),
    ]
    names, probe = [server.publish(execution=writing(url)) for url in urls], server.publish()
    server.budget([*names, probe], 100)
    replies = [server.agent.call(name, {"price": 30}).json() for name in names]
    codes = ["NETWORK_ERROR", "RATE_LIMIT_EXCEEDED", "UPSTREAM_ERROR", "OUTCOME_UNKNOWN"]
    assert [reply["error"]["code"] for reply in replies] == codes
    assert statuses(server, probe, 41, 40, headers=DRY_RUN) == [429, 200]
    for _ in range(2):
        server.owner.api("POST", f"/calls/{id_of(replies[-1])}/settlement", {"outcome": "no_effect"})
    assert statuses(server, probe, 71, 70) == [429, 200]


@pytest.mark.both_modes
def test_a_cancelled_call_is_refunded_once(server, upstream):
    held = Held()
    route = upstream.route(held)
    server.budget(name := server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT)), 20)
    _, queued = (server.agent.call_async(name, {"price": 10}) for _ in range(2))
    eventually(lambda: route.heard)
    assert statuses(server, name, 1) == [429]
    assert set(server.agent.at_once(5, lambda agent: agent.cancel(queued).status_code)) == {200}
    held.release()
    assert statuses(server, name, 11, 10) == [429, 200]


@pytest.mark.slow
def test_a_window_is_fixed_in_the_servers_time_zone(own_server):
    server, zone = own_server(TIME_ZONE="Asia/Kathmandu"), ZoneInfo("Asia/Kathmandu")
    server.budget(name := server.publish(), 10, window="7d")

    def simulated(*moment):
        at = datetime(*moment, tzinfo=zone).isoformat()
        given = {"skill": name, "agent": server.agent.name, "input": {"price": 1}, "at": at}
        return server.security.do("POST", "/policies/simulate", given)["decision"]

    spent_at = expect(server.agent.call(name, {"price": 10}), 200)["execution_metadata"]["executed_at"]
    year, week, _ = datetime.fromisoformat(spent_at).astimezone(zone).isocalendar()
    monday = datetime.fromisocalendar(year, week, 1).toordinal()
    days = [datetime.fromordinal(monday + offset).timetuple()[:3] for offset in (-1, 0, 6, 7)]
    moments = [(*days[0], 23, 59), (*days[1], 0, 0), (*days[2], 23, 59), (*days[3], 0, 0)]
    assert [simulated(*moment) for moment in moments] == ["allowed", "BUDGET_EXCEEDED", "BUDGET_EXCEEDED", "allowed"]


@pytest.mark.both_modes
def test_a_budget_has_room_again_in_its_next_window(server):
    server.budget(name := server.publish(), 10, window="2s")
    eventually(lambda: statuses(server, name, 10) == [429])
    eventually(lambda: statuses(server, name, 10) == [200])


@pytest.mark.both_modes
def test_a_rate_limit_is_exact_when_calls_race(gateway, upstream):
    route = upstream.route()
    name = gateway.publish(execution=reading(route.url))
    rule = gateway.rule(name, "rate_limit", limit={"per": "agent", "window": "1h", "max": 25})
    replies = gateway.agent.at_once(80, lambda agent: agent.call(name))
    assert Counter(reply.status_code for reply in replies) == {200: 25, 429: 55}
    assert len(route.heard) == 25
    refused = next(reply for reply in replies if not reply.ok)
    assert expect(refused, 429, "THROTTLED")["error"]["details"][0]["rule"] == rule
    assert 0 < int(refused.headers["Retry-After"]) <= 3600

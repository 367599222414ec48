"""Refreshing a connection's token."""

import threading

import pytest

from tests.connections.providers import FakeProvider, connected, login_in, own_agent
from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, writing
from tests.harness.tooling import Scripted, tool
from tests.harness.upstream import Held, UpstreamReply, hang_up


def running_calls(server):
    return server.deployment.sql("SELECT COUNT(*) FROM skills_app_call WHERE state = 'running'")[0][0]


@pytest.mark.scaled
def test_50_racing_calls_over_two_workers_cause_one_refresh(own_server, upstream):
    # One skill may use half of a worker's room, so both workers must take part.
    server = own_server(WORKER_CONCURRENCY=56)
    server.deployment.launch("worker").until_ready()
    provider, name, agent = connected(server, upstream, expires_in=0)
    provider.answer = held = Held(provider.serve_token)
    calls = agent.at_once(50, lambda each: each.call_async(name))
    eventually(lambda: running_calls(server) == 50)
    held.release()
    assert {login_in(agent.collect(call_id)) for call_id in calls} == {agent.user}
    assert (len(provider.token.heard), len(provider.api.heard)) == (1, 50)

    provider.access_tokens.clear()
    assert {login_in(each) for each in agent.at_once(50, lambda each: each.call(name))} == {agent.user}
    assert len(provider.token.heard) == 2


def test_racing_calls_in_one_process_cause_one_refresh_and_change_no_snapshot(gateway, upstream):
    provider, name, agent = connected(gateway, upstream, expires_in=0)
    revision = gateway.deployment.sql("SELECT revision FROM skills_app_installation")
    assert {login_in(each) for each in agent.at_once(20, lambda each: each.call(name))} == {agent.user}
    assert len(provider.refreshes) == 1
    assert gateway.deployment.sql("SELECT revision FROM skills_app_installation") == revision


@pytest.mark.parametrize("rotates", [True, False])
def test_the_next_refresh_uses_the_new_refresh_token_or_else_the_old_one(server, upstream, rotates):
    provider, name, agent = connected(server, upstream)
    provider.rotates = rotates
    for _ in range(3):
        provider.access_tokens.clear()
        assert login_in(agent.call(name)) == agent.user
    assert (len(provider.refreshes), len(set(provider.refreshes))) == (3, 3 if rotates else 1)


@pytest.mark.parametrize(
    "answer",
    [
        hang_up,
        UpstreamReply(b"<html>", 503),
        UpstreamReply({"error": "invalid_grant"}, 500),
        UpstreamReply({}, 429),
        UpstreamReply({"error": "forbidden"}, 403),
        UpstreamReply({"error": "invalid_client"}, 401),
        UpstreamReply(b"<html>Sign in to the network.</html>"),
    ],
    ids=["hangs up", "503", "500", "429", "a firewall", "a wrong secret", "a page"],
)
def test_a_provider_that_is_away_or_wrongly_set_up_loses_no_connection(server, upstream, answer):
    provider = FakeProvider(server, upstream)
    agent = own_agent(server, name := provider.skill(how=writing, circuit_breaker={"consecutive": 1}))
    provider.connect(agent.user, expires_in=0)
    provider.answer = answer
    for _ in range(2):
        expect(agent.call(name, key="once"), 502, "UPSTREAM_ERROR")
    assert (provider.api.heard, server.issuer.get(provider.path(agent.user))["state"]) == ([], "valid")
    provider.answer = None
    assert login_in(agent.call(name, key="once")) == agent.user


def test_a_token_that_is_nearly_expired_serves_while_the_provider_is_away(server, upstream):
    provider, name, agent = connected(server, upstream, expires_in=25)
    server.deployment.sql(
        "UPDATE policies_connection SET issued_at = '2020-01-01 00:00:00' WHERE user_id = %s", agent.user
    )
    provider.answer = hang_up
    assert (login_in(agent.call(name)), len(provider.token.heard)) == (agent.user, 1)


@pytest.mark.both_modes
@pytest.mark.parametrize("answer", [None, UpstreamReply({"error": "invalid_grant"}, 400)], ids=["GitHub", "RFC 6749"])
def test_a_refused_refresh_asks_the_user_to_connect_again(server, upstream, answer):
    provider, name, agent = connected(server, upstream, expires_in=0)
    provider.refresh_tokens.clear()
    provider.answer = answer
    for _ in range(2):
        (detail,) = expect(agent.call(name), 403, "CONNECTION_REQUIRED")["error"]["details"]
        assert detail["url"].startswith(f"{server.url}/me/connections/")
    assert (len(provider.token.heard), provider.api.heard) == (1, [])
    assert server.issuer.get(provider.path(agent.user))["state"] == "refused"
    assert server.admin.get("/events", target=agent.user)["results"][0]["action"] == "connection.refused"
    provider.connect(agent.user)
    assert login_in(agent.call(name)) == agent.user


def test_a_token_that_cannot_be_refreshed_ends_when_it_expires(server, upstream):
    provider, name, agent = connected(server, upstream, expires_in=0, refresh_token=None)
    expect(agent.call(name), 403, "CONNECTION_REQUIRED")
    assert (provider.token.heard, server.issuer.get(provider.path(agent.user))["state"]) == ([], "expired")


@pytest.mark.parametrize("method", ["http_post", "mcp"])
def test_a_401_causes_one_refresh_and_one_more_try(server, upstream, method):
    provider, mcp, is_refusing = FakeProvider(server, upstream), Scripted(tool("send")), threading.Event()

    def answer(heard, connection):
        reply = UpstreamReply(status=401) if is_refusing.is_set() else provider.serve_api(heard, connection)
        return mcp if method == "mcp" and reply.status == 200 else reply

    route, options = upstream.route(answer), {"tool": "send"} if method == "mcp" else {}
    agent = own_agent(server, name := provider.skill(how=writing, url=route.url, method=method, **options))
    provider.connect(agent.user)
    expect(agent.call(name), 200)

    provider.access_tokens.clear()
    route.heard.clear()
    expect(agent.call(name), 200)
    assert (len(provider.refreshes), len(route.heard)) == (1, 2)
    is_refusing.set()
    expect(agent.call(name, key="once"), 403, "CONNECTION_REQUIRED")
    assert (len(provider.refreshes), len(route.heard)) == (2, 4)
    is_refusing.clear()
    expect(agent.call(name, key="once"), 200)


def test_a_slow_refresh_does_not_use_up_the_skills_timeout(server, upstream):
    provider = FakeProvider(server, upstream)
    agent = own_agent(server, name := provider.skill(timeout_ms=1000))
    provider.connect(agent.user, expires_in=0)
    provider.answer = held = Held(provider.serve_token)
    call_id = agent.call_async(name)
    assert agent.request("GET", f"/calls/{call_id}?wait=2").status_code == 202
    held.release()
    assert login_in(agent.collect(call_id)) == agent.user


@pytest.mark.both_modes
def test_tokens_that_arrive_after_a_disconnection_are_revoked_and_not_stored(server, upstream):
    provider, name, agent = connected(server, upstream, expires_in=0)
    held = Held(lambda *_: reply)
    reply, provider.token.replies = UpstreamReply(late := provider.issue(agent.user)), [held]
    call_id = agent.call_async(name)
    eventually(lambda: provider.token.heard)
    server.issuer.do("DELETE", provider.path(agent.user))
    held.release()
    expect(agent.collect(call_id), 403, "CONNECTION_REQUIRED")
    eventually(lambda: {late["access_token"], late["refresh_token"]} <= set(provider.revoked))
    assert provider.api.heard == []


@pytest.mark.slow
@pytest.mark.both_modes
def test_a_worker_that_dies_during_a_refresh_loses_no_connection(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    provider, name, agent = connected(server, upstream, expires_in=0)
    provider.token.replies = [held := Held(hang_up), provider.serve_token]
    call_id = agent.call_async(name)
    eventually(lambda: provider.token.heard)
    server.deployment.kill_and_restart("up", "worker")
    assert login_in(agent.collect(call_id)) == agent.user
    held.release()


@pytest.mark.scaled
def test_a_frozen_worker_still_stores_the_only_refresh_token_that_works(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    provider, name, agent = connected(server, upstream, expires_in=0)
    (frozen,), held = server.deployment.running("worker"), Held(lambda *_: replies[0])
    replies = []
    provider.token.replies = [
        lambda *request: replies.append(provider.serve_token(*request)) or held,
        provider.serve_token,
    ]
    call_id = agent.call_async(name)
    eventually(lambda: replies)
    frozen.freeze()
    held.release()
    server.deployment.launch("worker").until_ready()
    expect(agent.collect(call_id), 403, "CONNECTION_REQUIRED")
    frozen.resume()
    eventually(lambda: server.issuer.get(provider.path(agent.user))["state"] == "valid")
    assert login_in(agent.call(name)) == agent.user


@pytest.mark.slow
def test_a_refresh_that_outlasts_its_call_and_its_lease_is_stored_before_the_process_stops(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    provider = FakeProvider(server, upstream)
    agent = own_agent(server, name := provider.skill(**LONG_TIMEOUT))
    provider.connect(agent.user, expires_in=0)
    provider.answer = held = Held(provider.serve_token)
    assert "has not answered in time" in expect(agent.call(name), 502)["error_message"]
    (process,) = server.deployment.running()
    process.popen.terminate()
    threading.Timer(1, held.release).start()
    assert process.popen.wait(60) == 0
    server.deployment.start()
    assert (login_in(agent.call(name)), len(provider.token.heard)) == (agent.user, 1)

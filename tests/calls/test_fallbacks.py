"""The four fallback strategies."""

import time

import pytest

from tests.harness import free_port, unique
from tests.harness.clients import expect, id_of, manifest, reading, writing
from tests.harness.releasing import draft
from tests.harness.upstream import Held, UpstreamReply, hang_up

DOWN = UpstreamReply(status=500)
CACHED = {"fallback_strategy": "return_cached"}


def to(name):
    return {"fallback_strategy": {"skill": name}}


def degraded(response):
    reply = expect(response, 200)
    assert reply["execution_metadata"]["degraded"] is True
    return reply


def test_a_read_falls_back_after_its_last_retry_but_not_after_a_4xx(gateway, upstream):
    route = upstream.route(UpstreamReply(status=404), DOWN)
    name = gateway.publish(execution=reading(route.url, max_retries=1, fallback_strategy="return_empty"))
    expect(gateway.agent.call(name), 404, "UPSTREAM_REJECTED")
    reply = degraded(gateway.agent.call(name))
    assert (reply["data"], len(route.heard)) == (None, 3)
    assert expect(gateway.agent.collect(id_of(reply)), 200) == reply


@pytest.mark.both_modes
def test_a_cached_result_is_for_the_same_version_input_agent_and_user(gateway, upstream):
    route, other = (
        upstream.route(UpstreamReply({"aqi": 20}), UpstreamReply({"aqi": 21}), DOWN),
        gateway.account("agent"),
    )
    name = gateway.publish(execution=reading(route.url, **CACHED))
    gateway.grant(name, other)
    given = {"city": "北京", "unit": "aqi"}
    first, last = (expect(gateway.agent.call(name, given, user="u1"), 200) for _ in range(2))
    gateway.publish(name, version="1.1.0", execution=reading(route.url, **CACHED))

    for state, error in (("closed", (502, "UPSTREAM_ERROR")), ("open", (503, "CIRCUIT_OPEN"))):
        for version in ("1.0.0", "1.1.0"):
            gateway.breaker(name, state, version)
        reply = degraded(gateway.agent.call(name, {"unit": "aqi", "city": "北京"}, user="u1"))
        assert (first["data"], reply["data"]) == ({"aqi": 20}, {"aqi": 21})
        assert last["execution_metadata"]["executed_at"] <= reply["execution_metadata"]["cached_at"]
        assert reply["execution_metadata"]["cached_at"] <= reply["execution_metadata"]["executed_at"]
        expect(gateway.agent.call(name, given, user="u2"), *error)
        expect(gateway.agent.call(name, given), *error)
        expect(other.call(name, given, user="u1"), *error)
        expect(gateway.agent.call(name, {"city": "Oslo"}, user="u1"), *error)
        expect(gateway.agent.call(f"{name}/1.1.0", given, user="u1"), *error)


@pytest.mark.parametrize("retention", [0, 1])
@pytest.mark.both_modes
def test_a_cached_result_lasts_no_longer_than_the_retention(server, upstream, retention):
    kept = [{"data_retention": f"{retention}s"}]
    name = server.publish(
        security_requirements=kept, execution=reading(upstream.route(UpstreamReply(), DOWN).url, **CACHED)
    )
    expect(server.agent.call(name), 200)
    time.sleep(retention)
    expect(server.agent.call(name), 502, "UPSTREAM_ERROR")


@pytest.mark.parametrize("strategy", ["return_empty", "return_cached"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_write_never_gets_an_empty_or_cached_success(server, upstream, strategy, idempotent):
    route = upstream.route(UpstreamReply(), DOWN)
    name = server.publish(execution=writing(route.url, fallback_strategy=strategy, idempotent=idempotent))
    expect(server.agent.call(name), 200)
    expect(server.agent.call(name), 502, "UPSTREAM_ERROR")
    server.breaker(name, "open")
    expect(server.agent.call(name), 503, "CIRCUIT_OPEN")


def test_a_write_gets_no_empty_success_through_another_skill_either(server, upstream):
    emptying = server.publish(execution=reading(upstream.route(DOWN).url, fallback_strategy="return_empty"))
    name = server.publish(execution=writing(upstream.route().url, **to(emptying)))
    server.breaker(name, "open")
    expect(server.agent.call(name), 502, "UPSTREAM_ERROR")


@pytest.mark.both_modes
def test_a_fallback_skill_is_a_call_of_its_own_by_the_same_agent_and_user(gateway, upstream):
    own, spare = upstream.route(DOWN), upstream.route(UpstreamReply({"aqi": 7}))
    fallback = gateway.publish(execution=reading(spare.url))
    name = gateway.publish(execution=reading(own.url, circuit_breaker={"consecutive": 1}, **to(fallback)))
    for _ in range(2):
        reply = degraded(gateway.agent.call(name, {"city": "Oslo"}, user="李雷"))
        assert (reply["data"], reply["execution_metadata"]["skill_name"]) == ({"aqi": 7}, name)
        (child,) = gateway.admin.get("/calls", parent_id=id_of(reply))["results"]
        assert (child["skill"], child["agent"], child["user"]) == (fallback, gateway.agent.name, "李雷")
        assert reply["execution_metadata"]["fallback"]["call_id"] == child["id"]
    assert (len(own.heard), [heard.rest for heard in spare.heard]) == (1, ["?city=Oslo"] * 2)


@pytest.mark.parametrize(
    "code",
    ["SKILL_NOT_FOUND", "SKILL_DISABLED", "VALIDATION_FAILED", "CONSENT_REQUIRED", "NOT_CONFIGURED", "CIRCUIT_OPEN"],
)
def test_a_fallback_skill_passes_its_own_checks(server, upstream, code):
    spare = upstream.route()
    fallback = server.publish(
        input_schema={"type": "object", "required": ["zip"] * (code == "VALIDATION_FAILED")},
        security_requirements=[{"user_consent": "location"}] * (code == "CONSENT_REQUIRED"),
        execution=reading(f"http://127.0.0.1:{free_port()}/" if code == "NOT_CONFIGURED" else spare.url),
    )
    name = server.publish(execution=reading(upstream.route(DOWN).url, **to(fallback)))
    if code == "SKILL_NOT_FOUND":
        server.admin.do("DELETE", f"/skills/{fallback}/grants", {"account": server.agent.name, "right": "call"})
    server.admin.do("PATCH", f"/skills/{fallback}", {"enabled": code != "SKILL_DISABLED"})
    server.breaker(fallback, "open" if code == "CIRCUIT_OPEN" else "closed")
    (detail,) = expect(server.agent.call(name), 502, "UPSTREAM_ERROR")["error"]["details"]
    assert code in detail["message"]
    assert (server.admin.get(f"/calls/{detail['call_id']}")["error_code"], spare.heard) == (code, [])


def test_a_fallback_never_reaches_a_dev_version(server, upstream):
    spare = upstream.route()
    fallback = draft(server, spare.url).name
    name = server.publish(execution=reading(upstream.route(DOWN).url, **to(fallback)))
    for skill in (name, fallback):
        server.grant(skill, server.admin, "develop")
    expect(server.admin.call(name), 502, "UPSTREAM_ERROR")
    assert spare.heard == []


@pytest.mark.parametrize(("length", "tried"), [(1, 1), (2, 2), (3, 3), (7, 5)])
def test_fallbacks_cannot_loop(server, upstream, length, tried):
    route, ring = upstream.route(DOWN), [unique("ring") for _ in range(length)]
    for name, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        server.publish(name, execution=reading(f"{route.url}/{name}", **to(following)))
    expect(server.agent.call(ring[0]), 502, "UPSTREAM_ERROR")
    assert [heard.rest for heard in route.heard] == [f"/{name}" for name in ring[:tried]]


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize(
    ("reply", "falls_back"),
    [(None, True), (UpstreamReply(status=429), True), (DOWN, False), (hang_up, False), (Held(), False)],
    ids=["refused", "429", "500", "reset", "timeout"],
)
def test_a_write_falls_back_only_when_it_certainly_did_nothing(server, upstream, reply, falls_back, idempotent):
    spare = upstream.route()
    url = upstream.route(reply).url if reply else server.allow(f"http://127.0.0.1:{free_port()}")["origin"]
    fallback = server.publish(execution=writing(spare.url))
    timeout = 2000 if isinstance(reply, Held) else 30_000
    name = server.publish(execution=writing(url, timeout_ms=timeout, idempotent=idempotent, **to(fallback)))
    assert (server.agent.call(name).ok, len(spare.heard)) == (falls_back, falls_back)


def test_a_fallback_that_was_sent_and_failed_is_never_answered_with_503(server, upstream):
    spare = upstream.route(hang_up)
    name = server.publish(execution=writing(upstream.route().url, **to(server.publish(execution=writing(spare.url)))))
    server.breaker(name, "open")
    for _ in range(2):
        assert expect(server.agent.call(name, key=name), 502, "OUTCOME_UNKNOWN")["error"]["retryable"] is False
    assert len(spare.heard) == 1


@pytest.mark.parametrize("more", ["side effect", "consent"])
@pytest.mark.parametrize("hops", [1, 2])
def test_a_fallback_that_does_more_than_was_reviewed_is_stale(server, upstream, more, hops):
    spare, failing = upstream.route(), upstream.route(DOWN)
    last = first = server.publish(execution=reading(spare.url, side_effects=["reads_files"]))
    if hops == 2:
        first = server.publish(execution=reading(failing.url, **to(last)))
    execution = reading(failing.url, **to(first))
    name = draft(server, failing.url, execution=execution).active().name
    degraded(server.agent.call(name))

    wider = {"execution": writing(spare.url)}
    if more == "consent":
        wider = {"execution": reading(spare.url), "security_requirements": [{"user_consent": "location"}]}
    server.publish(last, version="2.0.0", traffic_ratio=1, **wider)
    if hops == 2:
        server.publish(first, version="2.0.0", traffic_ratio=1, execution=reading(failing.url, **to(last)))
    assert more in expect(server.agent.call(name), 409, "STALE")["error_message"]
    assert len(spare.heard) == 1


def test_what_a_skill_marks_as_sensitive_is_so_in_its_fallbacks_record_too(server, upstream):
    spare = upstream.route(UpstreamReply({"echo": "for 13800138000", "note": "a diagnosis"}))
    fallback = server.publish(execution=reading(spare.url))
    marked = {key: {"x-sensitive": True} for key in ("phone", "pin", "note")}
    schemas = {key: {"type": "object", "properties": marked} for key in ("input_schema", "output_schema")}
    name = server.publish(**schemas, execution=reading(upstream.route(DOWN).url, **to(fallback)))
    reply = degraded(server.agent.call(name, {"phone": "13800138000", "pin": 77}))
    assert (reply["data"]["note"], spare.heard[0].rest) == ("[REDACTED]", "?phone=13800138000&pin=77")
    for call_id in (id_of(reply), reply["execution_metadata"]["fallback"]["call_id"]):
        record = server.admin.get(f"/calls/{call_id}")
        assert record["input"] == {"phone": "[REDACTED]", "pin": "[REDACTED]"}
        assert record["output"] == {"echo": "for [REDACTED]", "note": "[REDACTED]"}


@pytest.mark.parametrize("forgetful", ["parent", "fallback"])
@pytest.mark.both_modes
def test_the_shorter_retention_holds_for_both_records(server, upstream, forgetful):
    def kept(which):
        return [{"data_retention": "0d" if which == forgetful else "7d"}]

    fallback = server.publish(security_requirements=kept("fallback"), execution=reading(upstream.route().url))
    execution = reading(upstream.route(DOWN).url, **to(fallback))
    reply = degraded(server.agent.call(server.publish(security_requirements=kept("parent"), execution=execution)))
    assert reply["data"] == {"ok": True}
    for call_id in (id_of(reply), reply["execution_metadata"]["fallback"]["call_id"]):
        assert server.admin.get(f"/calls/{call_id}")["output"] is None


@pytest.mark.both_modes
def test_degraded_replies_fail_a_gate(server, upstream):
    execution = reading(upstream.route(DOWN).url, fallback_strategy="return_empty")
    version = draft(server, "", execution=execution).approved()
    version.rollout(gate={"hold": "0s", "min_calls": 1}, testers={"agents": [server.agent.name]})
    for _ in range(3):
        degraded(server.agent.call(version.name))
    refusal = expect(version.move(server.owner, "active", waive_traffic=True, reason="Quiet."), 409, "RELEASE_BLOCKED")
    assert "gate_failed" in [reason["code"] for reason in refusal["error"]["details"]]


def test_the_checks_and_the_diff_speak_of_the_fallback(server, upstream):
    url, writer = upstream.route().url, server.publish(execution=writing(upstream.route().url))

    def severities(name=None, **fields):
        found = server.author.do("POST", "/skills", manifest(name, **fields))["findings"]
        return [finding["severity"] for finding in found if finding["code"] == "bad_fallback"]

    own = unique("own")
    assert severities(own, execution=reading(url, **to(own))) == ["blocker"]
    assert severities(execution=reading(url, **to(writer))) == ["blocker"]
    assert severities(execution=reading(url, **to("no_such_skill"))) == ["advice"]
    assert severities(execution=writing(url, **CACHED)) == ["advice"]
    assert severities(execution=writing(url, **to(writer))) == []
    newer = draft(server, url, draft(server, url).active().name, version="1.1.0", execution=reading(url, **to(writer)))
    assert [change["kind"] for change in newer.read("/diff")["changes"]] == ["privilege"]

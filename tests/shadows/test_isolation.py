"""What a shadow may not do: write, skip a check, affect a real call, or keep what a record may not."""

import json
import sys

import pytest

from tests.connections.providers import FakeProvider
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, object_schema, reading, writing
from tests.harness.commands import ROOT
from tests.harness.tooling import stdio
from tests.harness.upstream import Held, Upstream, UpstreamReply
from tests.harness.workflows import flow, reader, writer
from tests.results.test_checkers import NO, check, checker
from tests.results.test_result_rules import CARD, MASK, mask
from tests.runners.test_python_runner import list_toys, python
from tests.shadows.pairs import Pair, Shadowed, posting, quote, stage


def test_no_shadow_sends_a_write_however_it_is_hidden(server, upstream):
    mail, read, down = (
        writer(list_toys(server), upstream),
        reader(server, upstream),
        upstream.route(UpstreamReply(status=500)),
    )
    later, same = unique("later"), reading(read.route.url)
    given = {"names": [mail.name, later], "catch": True}
    calls_mail = {"execution": python("relay"), "dependencies": [{"name": mail.name}]}
    hidden_writes = [
        ({"execution": same}, {"execution": writing(mail.route.url)}),
        ({"execution": same}, {"execution": flow(read.step(), mail.step())}),
        ({"execution": same}, calls_mail),
        ({"execution": same}, {"execution": reading(down.url, fallback_strategy={"skill": mail.name})}),
        ({"execution": same}, {"execution": python("relay"), "dependencies": [{"name": later, "required": False}]}),
        ({"execution": writing(read.route.url)}, {"execution": posting(mail.route.url)}),
    ]
    names = [server.publish(**old) for old, _ in hidden_writes]
    pairs = [
        Shadowed(server, name, stage(server, name, **new)) for name, (_, new) in zip(names, hidden_writes, strict=True)
    ]
    server.publish(later, execution=writing(mail.route.url))
    for pair in pairs:
        pair.call(given)
    assert ([sum(pair.counts(1)) for pair in pairs], mail.heard) == ([1] * 6, [])


def test_a_shadow_is_stopped_by_whatever_would_stop_a_call_to_its_version(server, upstream):
    ungranted, is_new = reader(server, upstream), 'skill.version == "1.1.0"'
    server.admin.do("DELETE", f"/skills/{ungranted.name}/grants", {"account": server.agent.name, "right": "call"})
    needs_consent = {"security_requirements": [{"user_consent": "mail"}]}
    cases = [
        ("POLICY_DENIED", {}, lambda name: server.rule(name, when=is_new)),
        ("POLICY_DENIED", {}, lambda name: check(server, name, checker(server, upstream, NO)[0], "call", when=is_new)),
        ("NEEDS_APPROVAL", {}, lambda name: server.rule(name, "require_approval", when=is_new)),
        ("CIRCUIT_OPEN", {}, lambda name: server.breaker(name, "open", "1.1.0")),
        ("CONSENT_REQUIRED", needs_consent, str),
        ("SKILL_NOT_FOUND", {"execution": flow(ungranted.step())}, str),
    ]
    pairs = [Pair(server, upstream, {}, {}, new_fields=fields) for _, fields, _ in cases]
    for pair, (*_, prepare) in zip(pairs, cases, strict=True):
        prepare(pair.name)
        pair.call(user="u1")
    assert [(pair.report(1)["skipped_for"], pair.new.heard) for pair in pairs] == [
        ({code: 1}, []) for code, *_ in cases
    ]
    assert ungranted.heard == []


def test_a_shadow_runs_under_its_originals_consent(server, upstream):
    pair = Pair(server, upstream, {}, {}, security_requirements=[{"user_consent": "mail"}])
    pair.call(token=server.consent(unique("user"), "mail")["token"])
    assert pair.counts(1) == (1, 0, 0, 0)


@pytest.mark.both_modes
def test_a_shadow_uses_no_limit_and_is_in_no_history_list_or_breaker(server, upstream):
    def once_each(given):
        """Fails every second run of the active version."""
        return UpstreamReply(status=500) if sum(each.json == given for each in pair.old.heard) > 1 else quote(given)

    def new(given):
        return UpstreamReply(status=500) if given["n"] % 2 else quote(given)

    pair = Pair(server, upstream, once_each, new, execution={"circuit_breaker": {"consecutive": 1}})
    server.budget(pair.name, 4, amount="1")
    server.rule(pair.name, "rate_limit", limit={"per": "agent", "window": "1h", "max": 4})
    server.rule(pair.name, when="input.n != (size(history) == 0 ? 0 : history[0].calls)")
    for n in range(4):
        pair.call({"n": n}, context=pair.name, user=pair.name)
        assert pair.report(n + 1)["skipped"] == 0
    assert (len(pair.old.heard), len(pair.new.heard)) == (6, 4)
    assert [server.breaker(pair.name, version=number)["state"] for number in ("1.0.0", "1.1.0")] == ["closed"] * 2
    assert [each["version"] for each in server.agent.get("/calls", skill=pair.name)["results"]] == ["1.0.0"] * 4


def test_a_shadow_has_a_session_of_its_own(server):
    command = [sys.executable, str(ROOT / "tests/harness/mcp_servers/small_cart_server.py")]
    execution = {"method": "mcp", "endpoint": stdio(server, command), "tool": "add", "side_effects": ["none"]}
    name = server.publish(execution=execution)
    pair = Shadowed(server, name, stage(server, name, execution=execution))
    pair.call({"item": "a"}, user="u1")
    assert (pair.counts(1), pair.call({"item": "b"}, user="u1")["data"]) == ((1, 0, 0, 0), {"cart": ["a", "b"]})


def test_a_staging_versions_401_leaves_the_users_token_alone(server, upstream):
    provider, user = FakeProvider(server, upstream), unique("user")
    tokens, agent = provider.connect(user), server.account("agent", user_source="fixed", user=user)
    pair = Pair(server, upstream, {}, UpstreamReply(status=401), execution={"auth": provider.auth()})
    server.grant(pair.name, agent)
    for number in ("1.0.0", "1.1.0"):
        digest = server.admin.get(path := f"/skills/{pair.name}/versions/{number}")["digest"]
        server.security.do("POST", f"{path}/reviews", {"role": "security", "decision": "approve", "digest": digest})
    for count in (1, 2):
        expect(agent.call(pair.name), 200)
        assert pair.report(count)["skipped_for"] == {"CONNECTION_REQUIRED": count}
    sent = [heard.headers["Authorization"] for heard in pair.old.heard + pair.new.heard]
    assert sent == [f"Bearer {tokens['access_token']}"] * 4


def test_an_upstreams_429_pauses_shadows(server, upstream):
    pair = Pair(server, upstream, {}, UpstreamReply(status=429), execution={"max_retries": 2})
    for count in (1, 2):
        pair.call()
        assert pair.report(count)["dropped"] == count
    assert len(pair.new.heard) == 1


@pytest.mark.both_modes
def test_a_shadow_gives_its_slot_to_a_real_call(server):
    with Upstream() as limited:
        server.admin.do("PATCH", f"/destinations/{server.allow(limited.origin)['id']}", {"max_concurrency": 1})
        pair = Pair(server, limited, {}, held := Held(), execution=LONG_TIMEOUT)
        pair.call()
        eventually(lambda: pair.new.heard)
        pair.call()
        assert pair.report(1)["dropped"] == 1
        held.release()


@pytest.mark.slow
@pytest.mark.both_modes
def test_shadows_take_none_of_a_workers_room_and_are_dropped_once_calls_fill_it(own_server, upstream):
    server, held = own_server(WORKER_CONCURRENCY=4), Held()
    slow_shadows = Pair(server, upstream, {}, held, execution=LONG_TIMEOUT)
    for count in range(1, 7):
        slow_shadows.call()
        eventually(lambda: len(slow_shadows.new.heard) == count)  # noqa: B023
    busy = Pair(server, upstream, lambda given: held if given else {}, {}, execution=LONG_TIMEOUT)
    server.agent.call_async(busy.name, {"waits": True})
    for _ in range(3):
        busy.call()
    waiting = server.agent.call_async(busy.name, {"waits": True})
    eventually(lambda: len(busy.old.heard) == 5)
    before = sum(busy.counts(0))
    assert (busy.report(3)["dropped"] > 0, before < 3) == (True, True)
    held.release()
    expect(server.agent.collect(waiting), 200)


def test_samples_and_paths_hold_nothing_that_a_record_would_mask(server, upstream):
    secrets = (CARD, "87654", "li@example.com", "hunter2hunter2", "Han Mei", "王芳")
    old = {"card": CARD, "salary": 87654, "balances": {"王芳": 1}, "seen": {"li@example.com": 1}, "n": 1}
    new = old | {
        "pay": 87654,
        "balances": {"王芳": 2},
        "seen": {},
        "n": 2,
        "password": "hunter2hunter2",
        "hi": "Han Mei",
    }
    schemas = {
        "input_schema": {"properties": {"name": {"x-sensitive": True}}},
        "output_schema": {"properties": {"balances": {"additionalProperties": {"type": "number"}}}},
    }
    pair = Pair(server, upstream, old, new, tags=[tag := unique("crm")], new_fields={"tags": []}, **schemas)
    mask(server, pair.name, {"kinds": ["payment_card", "email"]})
    server.rule([], "mask", tags=[tag], phase="result", mask={"paths": ["salary"]})
    pair.call({"name": "Han Mei"})
    report, (sample,) = pair.report(1), pair.samples()
    assert set(pair.paths()) == {"n", "pay", "salary", "password", "hi", "balances.*", "seen.*"}
    assert [each for each in secrets if each in json.dumps(report, ensure_ascii=False)] == []
    assert [each for each in secrets if each in json.dumps(sample, ensure_ascii=False)] == ["王芳"]
    assert (sample["staging"]["card"], sample["staging"]["pay"]) == (MASK, MASK)


def test_a_result_that_a_rule_withholds_is_in_no_sample(server, upstream):
    pair = Pair(server, upstream, lambda given: given, {"card": CARD})
    server.rule(pair.name, "withhold", phase="result", when='"payment_card" in found.output')
    pair.call()
    pair.call({"n": CARD}, 403)
    report = pair.report(2)
    assert (report["failed_with"], report["skipped_for"]) == ({"RESULT_WITHHELD": 1}, {"ORIGINAL_FAILED": 1})
    assert CARD not in json.dumps(pair.samples())


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_sample_lasts_no_longer_than_either_versions_payloads_and_the_counts_stay(server, upstream):
    def keeping(duration):
        return {"security_requirements": [{"data_retention": duration}]}

    pairs = [
        Pair(server, upstream, {"a": 1}, {"a": marker}, new_fields=keeping(new), **keeping(old))
        for marker, old, new in ((unique("never"), "0s", "1d"), (unique("short"), "1d", "3s"))
    ]
    for pair in pairs:
        pair.call()
    assert [(pair.counts(1), len(pair.samples())) for pair in pairs] == [((0, 1, 0, 0), 0), ((0, 1, 0, 0), 1)]
    eventually(
        lambda: not server.deployment.sql("SELECT 1 FROM skills_app_shadowsample WHERE content LIKE %s", "%short%")
    )
    assert pairs[1].paths() == {"a": 1}


@pytest.mark.both_modes
def test_erasing_a_user_erases_their_samples_and_those_of_shadows_under_way(server, upstream):
    held, user, marker = Held(UpstreamReply({"a": (late := unique("late"))})), unique("user"), unique("marker")
    pair = Pair(server, upstream, {"a": 1}, lambda given: held if given else {"a": marker}, execution=LONG_TIMEOUT)
    pair.call(user=user)
    kept = id_of(pair.call(user="another"))
    pair.call({"waits": True}, user=user)
    assert (pair.counts(2), eventually(lambda: len(pair.new.heard) == 3)) == ((0, 2, 0, 0), True)
    server.security.do("DELETE", f"/users/{user}")
    held.release()
    assert (pair.counts(3), [sample["call_id"] for sample in pair.samples()]) == ((0, 3, 0, 0), [kept])
    assert not server.deployment.sql("SELECT 1 FROM skills_app_shadowsample WHERE content LIKE %s", f"%{late}%")


def test_a_user_who_is_erased_during_a_call_gets_no_shadow(server, upstream):
    pair, user = Pair(server, upstream, held := Held(), {}, execution=LONG_TIMEOUT), unique("user")
    server.agent.call_async(pair.name, user=user)
    eventually(lambda: pair.old.heard)
    server.security.do("DELETE", f"/users/{user}")
    held.release()
    assert (pair.counts(1), pair.new.heard) == ((0, 0, 0, 1), [])


def test_a_common_difference_leaves_room_for_a_rare_ones_sample(server, upstream):
    pair = Pair(server, upstream, {}, lambda given: given, input_schema=object_schema(rare={}, common={}))
    for given in [{"rare": 1}, *[{"common": 1}] * 12]:
        pair.call(given)
    pair.report(13)
    assert [sample["paths"] for sample in pair.samples()] == [["common"], ["rare"], *[["common"]] * 4]

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from skills_app.stats.buckets import is_covered
from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect
from tests.harness.pages import visit
from tests.harness.releasing import draft, two_active
from tests.harness.upstream import Held, UpstreamReply

USERS = [f"user-{number}" for number in range(10_000)]


def call_until_the_ramp_ends(server, version, given=None):
    users = itertools.count()

    def has_ended():
        for user in itertools.islice(users, 20):
            server.agent.call(version.name, given, user=f"u{user}")
        return version.rollout()["ramp"] is None

    eventually(has_ended, 120)


def test_a_share_of_10000_users_is_exact_enough():
    assert 2850 <= sum(is_covered("a_skill", "1.1.0", user, 0.3) for user in USERS) <= 3150


@pytest.mark.both_modes
def test_a_share_is_the_same_everywhere_and_only_grows(server, upstream):
    version = two_active(server, upstream)

    def on_the_newer(users):
        """Each connection may be to another web process."""

        def ask(some):
            agent = AccountClient(server.url, server.agent.name, server.agent.key)
            read = (agent.request("GET", f"/skills/{version.name}", headers={"X-User-ID": user}) for user in some)
            return [user for user, reply in zip(some, read, strict=True) if reply.json()["version"] == "1.1.0"]

        with ThreadPoolExecutor(4) as pool:
            return set(itertools.chain(*pool.map(ask, (users[start::20] for start in range(20)))))

    version.rollout(traffic_ratio=0.3)
    at_30 = on_the_newer(USERS[:300])
    assert at_30 == {user for user in USERS[:300] if is_covered(version.name, "1.1.0", user, 0.3)}
    version.rollout(traffic_ratio=0.31)
    assert on_the_newer(sorted(at_30)) == at_30


@pytest.mark.both_modes
def test_a_ramp_rolls_back_a_version_that_fails_one_call_in_five(server, upstream):
    turns = itertools.cycle([UpstreamReply()] * 4 + [UpstreamReply(status=500)])
    version = two_active(server, upstream, lambda *_: next(turns))
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1s"})
    call_until_the_ramp_ends(server, version)
    last = version.events()[-1]
    assert (last["action"], last["actor"], last["before"]["traffic_ratio"]) == ("version.rolled_back", "(ramp)", 0.5)
    assert "the gate asks for 95%" in version.read()["status_reason"]
    served = {
        server.agent.call(version.name, user=user).json()["execution_metadata"]["skill_version"] for user in "abcdefgh"
    }
    assert served == {"1.0.0"}


@pytest.mark.parametrize("fault", ["answers 404", "refuses the input"])
@pytest.mark.slow
def test_a_ramp_rolls_back_a_version_that_turns_calls_down(server, upstream, fault):
    narrowed = {"input_schema": {"maxProperties": 0}} if fault == "refuses the input" else {}
    older = draft(server, upstream.route().url).active()
    version = draft(
        server, upstream.route(UpstreamReply(status=404)).url, older.name, version="2.0.0", **narrowed
    ).active()
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1s"})
    call_until_the_ramp_ends(server, version, {"a": 1})
    assert (version.read()["status"], version.read()["status_by"]) == ("inactive", "(ramp)")
    # For a 404, either reason may have its evidence first.
    reason = "upstream refused|" * (fault == "answers 404") + "invalid input or an upstream 4xx"
    assert re.search(reason, version.read()["status_reason"])


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_ramp_takes_a_good_version_to_everyone(server, upstream):
    version = two_active(server, upstream)
    version.rollout(gate={"min_calls": 3, "p95_ms": None}, ramp={"hold": "1s"})
    call_until_the_ramp_ends(server, version)
    steps = [event["after"]["traffic_ratio"] for event in version.events() if event["action"] == "version.ratio_set"]
    assert (steps, version.events()[-1]["action"]) == ([0.01, 0.05, 0.2, 1], "ramp.finished")


@pytest.mark.slow
def test_a_quiet_ramp_waits_while_one_that_reaches_no_caller_skips_on(server, upstream):
    quiet, pinned_only, missing = (two_active(server, upstream) for _ in range(3))
    outsider = next(user for user in USERS if not is_covered(missing.name, "1.1.0", user, 0.5))
    expect(server.agent.call(missing.name, user=outsider), 200)
    pinned_only.rollout(gate={"min_calls": 1})
    for version in (quiet, pinned_only):
        version.rollout(ramp={"steps": [0.2, 0.5, 1], "hold": "1s"})
    expect(server.agent.call(f"{pinned_only.name}/1.1.0"), 200)
    missing.rollout(ramp={"steps": [0.2, 0.5, 1], "hold": "1s"})
    eventually(lambda: "waits at 50% for more calls" in missing.rollout()["next_step"])
    # It takes the last step only after a success. By then the others have been judged at least as often.
    expect(server.agent.call(f"{missing.name}/1.1.0"), 200)
    eventually(lambda: missing.rollout()["traffic_ratio"] == 1)
    for version in (quiet, pinned_only):
        assert version.rollout()["traffic_ratio"] == 0.2
        assert "waits at 20% for more calls" in version.rollout()["next_step"]


@pytest.mark.slow
def test_a_ramp_rolls_a_failing_version_back_long_before_its_hold_ends(server, upstream):
    version = two_active(server, upstream, UpstreamReply(status=500), UpstreamReply(), UpstreamReply(status=403))
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1h"})
    call_until_the_ramp_ends(server, version)
    assert (version.read()["status"], version.read()["status_by"]) == ("inactive", "(ramp)")


@pytest.mark.slow
def test_a_ramp_rolls_back_a_version_that_asks_for_a_consent_which_nobody_has(server, upstream):
    version = two_active(server, upstream, security_requirements=[{"user_consent": "location"}])
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1h"})
    call_until_the_ramp_ends(server, version)
    assert "denied or throttled" in version.read()["status_reason"]


@pytest.mark.parametrize(("successes", "waived"), [(5, False), (0, True)])
def test_a_gate_fails_a_version_whose_upstream_mostly_refuses(server, upstream, successes, waived):
    version = draft(server, upstream.route(*[UpstreamReply()] * successes, UpstreamReply(status=404)).url).approved()
    version.rollout(testers={"agents": [server.agent.name]}, gate={"min_calls": 5, "hold": "0s", "p95_ms": None})
    for _ in range(25):
        server.agent.call(version.name)
    server.until_chained()
    refusal = version.move(server.owner, "active", waive_traffic=waived, reason="Quiet.")
    assert f"refused {25 - successes} of 25" in expect(refusal, 409, "RELEASE_BLOCKED")["error_message"]


def test_an_agent_with_no_user_has_its_contexts_spread_over_the_buckets(server, upstream):
    version = two_active(server, upstream)
    version.rollout(traffic_ratio=0.5)

    def served():
        replies = (expect(server.agent.call(version.name, context=context), 200) for context in USERS[:30])
        return [reply["execution_metadata"]["skill_version"] for reply in replies]

    assert (set(first := served()), served()) == ({"1.0.0", "1.1.0"}, first)


def test_a_share_set_by_hand_or_a_null_stops_a_ramp(server, upstream):
    version = two_active(server, upstream)
    started = version.rollout(ramp={})
    assert (started["ramp"], started["traffic_ratio"]) == ({"steps": [0.01, 0.05, 0.2, 1], "hold": "15m"}, 0.01)
    assert version.rollout(traffic_ratio=0.1)["ramp"] is None
    assert version.rollout(ramp={})["traffic_ratio"] == 0.1
    assert (version.rollout(ramp=None)["ramp"], version.rollout()["traffic_ratio"]) == (None, 0.1)


@pytest.fixture(scope="module")
def untouched(shared_server, upstream):
    return two_active(shared_server, upstream)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"traffic_ratio": 30}, "VALIDATION_FAILED"),
        ({"gate": {"hold": "ten minutes"}}, "VALIDATION_FAILED"),
        ({"gate": {"min_call": 1}}, "VALIDATION_FAILED"),
        ({"ramp": {"steps": [0.5, 0.2]}}, "VALIDATION_FAILED"),
        ({"testers": {"agents": ["nobody"]}}, "VALIDATION_FAILED"),
        ({"traffic_ratio": 0.5, "expected_ratio": 0.2}, "STALE"),
        ({"traffic_ratio": 0.5, "version": "1.0.0"}, "STALE"),
    ],
)
def test_a_refused_change_of_a_rollout_changes_none_of_it(server, untouched, change, code):
    before = untouched.rollout()
    refused = server.owner.api("PATCH", f"/skills/{untouched.name}/rollout", {"staging_ratio": 0.5, **change})
    expect(refused, 409 if code == "STALE" else 400, code)
    assert untouched.rollout() == before


def test_a_rollback_names_its_version_and_can_be_undone(server, upstream):
    version = two_active(server, upstream)
    path = f"/skills/{version.name}/rollback"
    expect(server.owner.api("POST", path, {"version": "1.0.0"}), 409, "STALE")
    assert server.owner.do("POST", path, {"version": "1.1.0", "reason": "太慢"})["status"] == "inactive"
    expect(server.owner.api("POST", path, {"version": "1.1.0"}), 409, "STALE")
    expect(server.agent.call(f"{version.name}/1.1.0"), 410, "SKILL_DISABLED")
    assert expect(version.move(server.owner, "active"), 200)["traffic_ratio"] == 0


def test_staging_reaches_testers_and_a_share_of_internal_users(server, upstream):
    version, insider, tester = draft(server, upstream.route().url).staged(), unique("insider"), server.account("agent")
    server.admin.do("PUT", f"/users/{insider}", {"internal": True})
    server.grant(version.name, tester)

    def reached():
        callers = ((server.agent, insider), (server.agent, "outsider"), (tester, "outsider"))
        return [
            [agent.call(path, user=user).ok for agent, user in callers]
            for path in (version.name, f"{version.name}/1.0.0")
        ]

    version.rollout(staging_ratio=0, testers={"agents": [tester.name]})
    assert reached() == [[False, False, True]] * 2
    version.rollout(staging_ratio=1, testers={"agents": []})
    assert reached() == [[True, False, False]] * 2


def test_an_override_applies_to_the_next_call_and_null_removes_it(server, upstream):
    route = upstream.route(UpstreamReply(status=500), UpstreamReply(), UpstreamReply(status=500), held := Held())
    version = draft(server, route.url).active()
    path = f"{version.path}/overrides"
    assert server.owner.do("PATCH", path, {"max_retries": 1, "reason": "Flaky."})["overrides"] == {"max_retries": 1}
    assert expect(server.agent.call(version.name), 200)["execution_metadata"]["retry_count"] == 1
    server.owner.do("PATCH", path, {"max_retries": None})
    expect(server.agent.call(version.name), 502)
    server.owner.do("PATCH", path, {"timeout_ms": 50})
    expect(server.agent.call(version.name), 504, "TIMEOUT")
    held.release()
    expect(server.owner.api("PATCH", path, {"max_retries": 11}), 400, "VALIDATION_FAILED")
    assert (version.events()[-1]["after"], version.read()["digest"]) == ({"timeout_ms": 50}, version.digest)


@pytest.mark.both_modes
@pytest.mark.parametrize("error", ["502 UPSTREAM_ERROR", "429 RATE_LIMIT_EXCEEDED"])
def test_the_report_is_too_early_at_first_and_then_tells_the_versions_apart(server, upstream, error):
    turns = itertools.cycle([UpstreamReply(), UpstreamReply(status=int(error[:3]))])
    version = two_active(server, upstream, lambda *_: next(turns))
    assert {measure["conclusion"] for measure in version.rollout(traffic_ratio=0.5)["comparison"]} == {
        "too early to tell"
    }
    for user in USERS[:120]:
        server.agent.call(version.name, user=user)
    eventually(lambda: sum(side["calls"] for side in version.rollout()["versions"]) == 120)
    report = version.rollout()
    (older, newer), success = report["versions"], report["comparison"][0]
    assert (older["success_rate"], older["error_types"]) == (1, {})
    assert newer["error_types"] == {error: newer["calls"] // 2}
    assert success["conclusion"] == "worse"
    assert success["newer"]["low"] < 0.5 < success["newer"]["high"] < success["older"]["low"]


@pytest.mark.parametrize("fallback", ["return_error", "return_empty"])
def test_a_fault_of_the_installation_counts_in_charts_but_not_in_the_gate_or_the_breaker(server, tmp_path, fallback):
    (database := tmp_path / "orders.db").write_text("This is not a database. " * 50)
    execution = {"method": "sql", "endpoint": server.allow_database(f"sqlite:///{database}"), "statement": "SELECT 1"}
    execution |= {"side_effects": ["reads_database"], "fallback_strategy": fallback}
    name = server.publish(execution=execution | {"circuit_breaker": {"consecutive": 1}})
    for _ in range(3):
        expect(server.agent.call(name), *((500, "NOT_CONFIGURED") if fallback == "return_error" else (200,)))
    database.write_text("")
    assert not expect(server.agent.call(name), 200)["execution_metadata"]["degraded"]
    server.until_chained()
    [traffic] = server.owner.get(f"/skills/{name}/rollout")["versions"]
    assert (traffic["success_rate"], traffic["error_types"]) == (1, {"500 NOT_CONFIGURED": 3})
    page = visit(server.owner)
    page.open_row("skill", name)
    assert "25% Success rate 3 Failed" in page.text("#traffic")

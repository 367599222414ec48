from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest

from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect, reading, writing
from tests.harness.releasing import draft, releasable
from tests.harness.upstream import Held, UpstreamReply

NO_WAIT = {"waive_traffic": True, "reason": "Few calls."}


@pytest.fixture
def url(upstream):
    return upstream.route().url


def refusal(response, status=409, code="RELEASE_BLOCKED"):
    return expect(response, status, code)["error_message"]


@pytest.mark.both_modes
def test_a_small_team_releases_an_email_skill_and_its_second_version_without_force(server, upstream):
    mail, team = upstream.route(), [unique("同事") for _ in range(5)]
    for user in team:
        server.admin.do("PUT", f"/users/{user}", {"internal": True})

    def versions_got():
        return [server.agent.call(first.name, user=user).json()["execution_metadata"]["skill_version"] for user in team]

    first = draft(server, mail.url, execution=writing(mail.url)).staged()
    first.rollout(testers={"users": team[:2]}, staging_ratio=0)
    assert versions_got() == ["1.0.0", "1.0.0", None, None, None]
    expect(first.review(server.owner, "owner"), 201)
    assert "2 of the 20 successful calls" in refusal(first.move(server.owner, "active"))
    expect(first.move(server.owner, "active", **NO_WAIT), 200)
    assert versions_got() == ["1.0.0"] * 5

    second = draft(server, mail.url, first.name, version="1.1.0", execution=writing(f"{mail.url}/v2")).approved()
    assert versions_got() == ["1.1.0"] * 2 + ["1.0.0"] * 3
    second.rollout(gate={"hold": "0s", "min_calls": 2})
    expect(second.move(server.owner, "active", traffic_ratio=1), 200)
    assert versions_got() == ["1.1.0"] * 5
    assert [heard.method for heard in mail.heard] == ["POST"] * 17
    assert [version["forced"] for version in server.owner.get(f"/skills/{first.name}")["versions"]] == [False, False]
    assert "gate.waived" in [event["action"] for event in first.events()]
    assert server.admin.get("/events", target=first.name)["results"][0]["action"] == "gate.loosened"


def test_nobody_reviews_content_that_they_registered(server, url):
    all_rounder = server.account("author", "security", "owner")
    for author in (all_rounder, server.admin):
        version = draft(server, url, author=author)
        server.grant(version.name, server.author, "develop")
        version = draft(server, url, version.name, description="Someone else's edit.")
        for role in ("security", "owner"):
            assert "someone else must review" in refusal(version.review(author, role), 403, "FORBIDDEN")


def test_one_person_cannot_give_both_approvals(server, url):
    for both in (server.account("security", "owner"), server.admin):
        version = draft(server, url)
        expect(version.review(both, "security"), 201)
        expect(version.review(both, "security"), 200)
        assert "cannot act in both" in refusal(version.review(both, "owner"), 403, "FORBIDDEN")


def test_registering_again_voids_reviews_and_makes_the_old_digest_stale(server, url):
    read = draft(server, url).secured()
    changed = draft(server, url, read.name, description="Changed.")
    refusal(read.review(server.owner, "owner"), 409, "STALE")
    assert "Security has not approved" in refusal(changed.move(server.author, "staging"))
    assert draft(server, url, read.name).read("/reviews")["results"] == []


def test_a_rejection_needs_a_reason_and_blocks_its_digest_even_after_deleting(server, url):
    version = draft(server, url).secured()
    refusal(version.review(server.owner, "owner", "reject", comment=" "), 400, "VALIDATION_FAILED")
    expect(version.review(server.owner, "owner", "reject", comment="描述不清楚"), 201)
    assert "描述不清楚" in refusal(version.move(server.author, "staging"))
    server.author.do("DELETE", version.path)
    assert "描述不清楚" in refusal(draft(server, url, version.name).review(server.security, "security"))
    assert draft(server, url, version.name, description="Clearer.").staged().read()["status"] == "staging"


def test_no_stage_can_be_skipped_or_gone_back_to(server, url):
    version = draft(server, url)
    expect(version.review(server.owner, "owner"), 201)
    refusal(version.move(server.owner, "staging"))
    for status in ("active", "deprecated", "inactive"):
        refusal(version.secured().move(server.admin, status))
    refusal(version.move(server.owner, "active", **NO_WAIT))
    version.staged()
    for status in ("dev", "deprecated"):
        refusal(version.move(server.owner, status))
    expect(version.move(server.security, "inactive"), 200)
    for status in ("staging", "active"):
        refusal(version.move(server.owner, status))


def test_a_waiver_needs_a_reason_and_an_owners_approval(server, url):
    version = draft(server, url).staged()
    refusal(version.move(server.owner, "active", waive_traffic=True), 400, "VALIDATION_FAILED")
    assert "No owner has approved" in refusal(version.move(server.owner, "active", **NO_WAIT))


def test_a_waiver_never_excuses_failed_or_slow_calls(server, upstream):
    failing = draft(server, upstream.route(UpstreamReply(), UpstreamReply(status=500)).url).approved()
    assert [server.author.call(f"{failing.name}/1.0.0").status_code for _ in range(2)] == [200, 502]
    assert "1 of 2 calls succeeded" in refusal(failing.move(server.owner, "active", **NO_WAIT))

    retried = upstream.route(UpstreamReply(status=500), UpstreamReply())
    slow = draft(server, retried.url, execution=reading(retried.url, max_retries=1)).approved()
    slow.rollout(gate={"p95_ms": 100})
    expect(server.author.call(f"{slow.name}/1.0.0"), 200)
    assert "the gate allows 100 ms" in refusal(slow.move(server.owner, "active", **NO_WAIT))
    slow.rollout(gate={"p95_ms": None})
    expect(slow.move(server.owner, "active", **NO_WAIT), 200)


@pytest.mark.scaled
def test_an_activation_waits_for_the_calls_that_a_worker_is_counting(server, upstream):
    version = draft(server, upstream.route(UpstreamReply(status=500)).url).approved()
    server.until_chained()
    blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with ThreadPoolExecutor() as pool, psycopg.connect(server.deployment.env["DATABASE_URL"]) as other:
        # The worker locks the failed call's row, and then waits for this lock before it can count the call.
        other.execute("SELECT 1 FROM skills_app_chainhead FOR UPDATE")
        expect(server.author.call(f"{version.name}/1.0.0"), 502)
        eventually(lambda: server.deployment.sql(blocked))
        assert "still being counted" in refusal(version.move(server.owner, "active", **NO_WAIT), 503, "UNAVAILABLE")
        again = pool.submit(version.move, server.owner, "active", **NO_WAIT)
        assert not wait([again], 0.5).done
    assert "0 of 1 calls succeeded" in refusal(again.result())


def test_the_gate_leaves_out_dev_calls_dry_runs_and_bad_input(server, upstream):
    version = draft(
        server, upstream.route(UpstreamReply(status=500), UpstreamReply()).url, input_schema={"maxProperties": 0}
    )
    server.grant(version.name, server.admin, "develop")
    pinned = f"{version.name}/1.0.0"
    expect(server.admin.call(pinned), 502)
    version.approved().rollout(gate={"hold": "0s", "min_calls": 1})
    expect(server.author.call(pinned, {"a": 1}), 400)
    expect(server.author.call(pinned, headers={"X-Execution-Mode": "dry-run"}), 200)
    assert "0 of the 1 successful" in refusal(version.move(server.owner, "active"))
    expect(server.author.call(pinned), 200)
    expect(version.move(server.owner, "active"), 200)


def test_a_version_that_left_dev_never_changes(server, url):
    version = draft(server, url).staged()
    changed = releasable(url, version.name, description="Changed.")
    refusal(server.author.api("POST", "/skills", changed), 409, "VERSION_EXISTS")
    refusal(server.author.api("DELETE", version.path))
    assert version.read()["digest"] == version.digest


@pytest.mark.both_modes
def test_of_racing_activations_one_wins(server, url):
    older = draft(server, url).active()
    newer = draft(server, url, older.name, version="1.1.0").approved()
    racers = [AccountClient(server.url, server.owner.name, server.owner.key) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: newer.move(racers[n], "active", traffic_ratio=n / 10, **NO_WAIT), range(8)))
    (winner,) = (reply.json() for reply in replies if reply.ok)
    assert {reply.json()["error"]["code"] for reply in replies if not reply.ok} == {"STALE"}
    assert newer.rollout()["traffic_ratio"] == winner["traffic_ratio"]
    assert older.read()["status"] == "active"


@pytest.mark.both_modes
def test_content_that_changes_while_it_is_being_staged_is_not_staged(server, upstream):
    health = upstream.route(held := Held())
    execution = reading(health.url, health_check=health.url)
    version = draft(server, health.url, execution=execution).secured()
    with ThreadPoolExecutor(1) as pool:
        staging = pool.submit(version.move, server.owner, "staging")
        eventually(lambda: health.heard)
        draft(server, health.url, version.name, execution=execution, description="Swapped.")
        held.release()
    refusal(staging.result())


def test_a_new_staging_version_displaces_the_earlier_one(server, url):
    first = draft(server, url).staged()
    draft(server, url, first.name, version="1.0.1").staged()
    assert (first.read()["status"], first.read()["status_reason"]) == ("inactive", "Replaced by 1.0.1.")


def test_the_command_line_moves_a_version_one_step_at_a_time(server, url):
    version = draft(server, url)

    def release(account, *options):
        done = server.cli(account, "release", version, *options)
        return done.returncode, done.stdout + done.stderr

    code, said = release(server.author)
    assert (code, "security's inbox" in said, bool(version.read()["review_requested_at"])) == (1, True, True)
    version.secured()
    assert f"{version} is in staging." in release(server.author)[1]
    expect(version.review(server.owner, "owner"), 201)
    assert release(server.owner)[0] == 1
    assert "active for 100%" in release(server.owner, "--waive-traffic", "--reason", "Quiet.")[1]
    assert "active for 30%" in release(server.owner, "--ratio", "0.3")[1]

"""The audit chain, exports, retention, erasure and key rotation."""

import csv
import io
import json
import secrets
from datetime import UTC, datetime

import psycopg
import pytest

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, writing
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import Held, UpstreamReply, hang_up

EVENTS, CALLS, SEGMENTS = "policies_auditevent", "skills_app_call", "skills_app_segment"


def head_of(server, *options):
    checked = server.deployment.run("audit", "verify", *options)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    return checked.stdout.strip()


def fault_in(server, *options):
    checked = server.deployment.run("audit", "verify", *options)
    assert (checked.returncode, "Traceback" in checked.stderr) == (1, False), checked.stdout + checked.stderr
    return checked.stdout


def stop(server):
    for process in server.deployment.running():
        process.kill()


@pytest.mark.slow
def test_verify_names_a_row_that_was_altered_deleted_or_inserted(own_server, upstream):
    server = own_server()
    name, sql = (
        server.publish(execution=writing(upstream.route(UpstreamReply(), hang_up, UpstreamReply()).url)),
        server.deployment.sql,
    )
    call, unknown, _ = (id_of(server.agent.call(name, {"n": 0.1}, user=f"u{n}").json()) for n in range(3))
    server.owner.do("POST", f"/calls/{unknown}/settlement", {"outcome": "no_effect"})
    server.until_chained()
    event = server.admin.get("/events")["results"][3]
    head_of(server)
    stop(server)
    its_payload = f"call_id IN (SELECT id FROM {CALLS} WHERE user_id = 'u0')"
    copied = "at, actor, action, target, reason, mark"
    copy = f"INSERT INTO {EVENTS} (id, {copied}, sequence) SELECT 9999, {copied}, {{}} FROM {EVENTS} WHERE id = 2"
    tamperings = [
        (EVENTS, f"UPDATE {EVENTS} SET actor = 'someone' WHERE id = {event['id']}", f"Altered: event {event['id']},"),
        (EVENTS, f"UPDATE {EVENTS} SET after = '[1]' WHERE id >= {event['id']}", f"Altered: event {event['id']},"),
        (EVENTS, f"DELETE FROM {EVENTS} WHERE id = {event['id']}", f"Missing: event {event['id']},"),
        (EVENTS, copy.format("sequence"), "Inserted: event 9999"),
        (EVENTS, copy.format("NULL"), "Inserted: event 9999"),
        (CALLS, f"UPDATE {CALLS} SET status_code = 403 WHERE user_id = 'u0'", f"Altered: call {call},"),
        (CALLS, f"UPDATE {CALLS} SET settlement = '' WHERE user_id = 'u1'", f"the settlement of call {unknown},"),
        (CALLS, f"DELETE FROM {CALLS} WHERE user_id = 'u0'", f"Missing: call {call},"),
        (
            "skills_app_callpayload",
            f"UPDATE skills_app_callpayload SET input = '{{}}' WHERE {its_payload}",
            f"input or outcome of call {call},",
        ),
        (SEGMENTS, f"DELETE FROM {SEGMENTS} WHERE position = (SELECT min(position) FROM {SEGMENTS})", "of event 1."),
        (SEGMENTS, f"UPDATE {SEGMENTS} SET hash = 'other'", "Altered: links 1 to"),
    ]
    for table, statement, named in tamperings:
        sql(f"CREATE TABLE kept AS SELECT * FROM {table}")
        sql(statement)
        assert named in fault_in(server), statement
        for undo in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept", "DROP TABLE kept"):
            sql(undo)
    head_of(server)


@pytest.mark.slow
def test_the_job_chains_no_row_that_was_inserted_by_sql(own_server):
    server, columns = own_server(), "at, actor, action, target, reason, mark"
    server.deployment.sql(f"INSERT INTO {EVENTS} ({columns}) SELECT {columns} FROM {EVENTS} WHERE id = 1")
    server.until_chained()
    assert f"Inserted: event {server.admin.get('/events')['results'][0]['id']} " in fault_in(server)


@pytest.mark.slow
def test_a_chain_that_was_cut_short_stays_broken(own_server):
    server = own_server()
    server.until_chained()
    server.admin.do("POST", "/groups", {"name": "last"})  # Its one event gets a segment of its own.
    server.until_chained()
    sql, last = server.deployment.sql, int(head_of(server).partition(":")[0])
    sql(f"DELETE FROM {EVENTS} WHERE sequence = {last}")
    sql(f"DELETE FROM {SEGMENTS} WHERE position = {last}")
    assert f"Missing: link {last} and its row" in fault_in(server)
    earlier = f"SELECT position, hash FROM {SEGMENTS} WHERE position = {last - 1}"
    sql(f"UPDATE skills_app_chainhead SET (position, hash) = ({earlier})")
    assert "the chain's head" in fault_in(server)
    server.account("agent")
    server.until_chained()
    assert f"the chain's head, before link {last}" in fault_in(server)


@pytest.mark.slow
def test_a_head_kept_elsewhere_shows_a_return_to_an_older_copy(own_server, tmp_path):
    server = own_server(on=None)
    server.until_chained()
    early = head_of(server)
    assert server.deployment.run("backup", tmp_path / "early.zip").returncode == 0
    server.account("agent")
    server.until_chained()
    late = head_of(server, "--head", early)
    stop(server)
    assert server.deployment.run("restore", tmp_path / "early.zip", "--replace").returncode == 0
    assert head_of(server) == early
    assert "Missing" in fault_in(server, "--head", late)
    server.deployment.start()
    server.account("auditor")
    server.until_chained()
    assert "Rewritten" in fault_in(server, "--head", late)
    assert server.deployment.run("audit", "verify", "--head", "12").returncode == 2


@pytest.mark.both_modes
@pytest.mark.slow
def test_retention_erases_payloads_and_keeps_the_record_and_the_chain(own_server, upstream):
    server, marker = own_server(), secrets.token_hex(8)
    url = upstream.route(UpstreamReply({"text": marker})).url
    brief = server.publish(security_requirements=[{"data_retention": "2s"}], execution=writing(url))
    gone, kept = server.agent.call(brief, {"text": marker}, key="k"), server.agent.call(server.publish(), {"a": 1})
    server.until_chained()
    expire = "UPDATE skills_app_callpayload SET sealed_until = %s, erase_at = %s WHERE sealed != ''"
    server.deployment.sql(expire, *[datetime.now(UTC)] * 2)
    eventually(lambda: server.deployment.sql("SELECT count(*) FROM skills_app_callpayload") == [(1,)])
    record = server.record(gone)
    assert (record["input"], record["output"], record["status_code"], record["skill"]) == (None, None, 200, brief)
    assert server.record(kept)["input"] == {"a": 1}
    expect(server.agent.call(brief, {"text": marker}, key="k"), 410, "RESULT_EXPIRED")
    head_of(server)


@pytest.mark.both_modes
def test_one_action_erases_a_users_payloads_profile_and_consents(own_server, upstream):
    server, held, marker, user = own_server(), Held(UpstreamReply({"late": "marker"})), secrets.token_hex(8), "李雷/1"
    route = upstream.route(UpstreamReply({"text": marker}), UpstreamReply(), held)
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    server.issuer.do("PUT", f"/users/{user}", {"attributes": {"city": marker}})
    token = server.consent(user, constraints={"recipients": [marker]})["token"]
    ended, others = server.agent.call(name, {"text": marker}, token=token), server.agent.call(name, {"a": 1}, user="u2")
    running, queued = (server.agent.call_async(name, {"text": marker}, user=user) for _ in range(2))
    eventually(lambda: len(route.heard) == 3)
    server.until_chained()
    assert server.issuer.do("DELETE", f"/users/{user}?reason=Asked.") == {"payloads": 3, "consents": 1, "profiles": 1}
    held.release()
    server.agent.collect(running)
    records = [server.security.get(f"/calls/{each}") for each in (id_of(ended.json()), running, queued)]
    assert [(each["status_code"], each["input"], each["output"]) for each in records] == [
        (200, None, None),
        (200, None, None),
        (409, None, None),
    ]
    assert (server.record(others)["input"], len(route.heard)) == ({"a": 1}, 3)
    expect(server.agent.call(name, token=token), 403, "CONSENT_REQUIRED")
    server.until_chained()
    head_of(server)
    if not server.deployment.postgres:
        server.deployment.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert marker.encode() not in server.deployment.stored_bytes()


@pytest.mark.slow
def test_an_erased_users_call_is_not_run_again_after_its_worker_dies(own_server, upstream):
    server, route = own_server(LEASE_SECONDS=2), upstream.route(Held())
    call_id = server.agent.call_async(
        server.publish(execution=writing(route.url, idempotent=True, **LONG_TIMEOUT)), user="u1"
    )
    eventually(lambda: route.heard)
    server.security.do("DELETE", "/users/u1")
    server.deployment.kill_and_restart("up", "worker")
    expect(server.agent.collect(call_id), 410, "RESULT_EXPIRED")
    assert (server.security.get(f"/calls/{call_id}")["error_code"], len(route.heard)) == ("CANCELLED", 1)


@pytest.mark.both_modes
def test_exports_hold_every_row_and_no_cell_is_a_formula(server):
    users = [f"{start}{unique('SUM')}(1)" for start in ("=", "+", "-", "@", "＝", "　=", '",=', "李\u2028")]
    for user in users:
        server.issuer.do("PUT", f"/users/{user}", {})
    reason, name = "\t=1+1\n-2", server.publish()
    server.security.do("DELETE", "/users/nobody?reason=" + "x%0A%3D1")
    server.agent.call(name, {"text": reason}, context="=1+1")
    since = server.security.get("/events", target=users[0])["results"][0]["at"]
    lines = server.security.api("GET", "/events/export", params={"since": since}).content.decode().splitlines()
    assert [json.loads(line)["target"] for line in lines[: len(users)]] == users
    table = server.security.api("GET", "/events/export", params={"since": since, "format": "csv"}).content
    rows = list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"))))
    assert table.startswith(b"\xef\xbb\xbf")
    assert [row["target"] for row in rows[: len(users)]] == [f"'{user}" for user in users[:6]] + users[6:]
    assert (len(rows), rows[-1]["reason"]) == (len(lines), "x\n=1")
    calls = server.security.api("GET", "/calls/export", params={"skill": name, "format": "csv"}).content
    (call,) = csv.DictReader(io.StringIO(calls.decode("utf-8-sig")))
    assert (call["context_id"], "input" in call) == ("'=1+1", False)
    on_host = server.deployment.run("audit", "export").stdout.splitlines()
    assert [json.loads(line)["id"] for line in on_host[-len(lines) :]] == [json.loads(line)["id"] for line in lines]


@pytest.mark.parametrize(("postgres", "given_key"), [("embedded", False), ("scaled", True)], indirect=["postgres"])
@pytest.mark.slow
def test_rotating_the_key_leaves_data_tokens_and_the_chain_readable(own_server, upstream, given_key):
    server, route = own_server(**({"SECRET_KEY": "k" * 40} if given_key else {})), upstream.route()
    deployment, name = server.deployment, server.publish(execution=writing(route.url))
    token = server.consent("u1", "mail")["token"]
    first = expect(server.agent.call(name, {"n": 1}, token=token, key="first"), 200)
    server.rule(name, "require_approval", when="input.n == 2")
    waiting = id_of(expect(server.agent.call(name, {"n": 2, "password": "hunter2"}, token=token), 202))
    held_by_mcp = call_id_in(call_tool(server.agent, name, {"n": 2}))
    server.until_chained()
    head, old_key = (
        head_of(server),
        deployment.env.get("SKILLWARD_SECRET_KEY") or (deployment.home / "secret_key").read_text(),
    )
    if not deployment.postgres:
        assert deployment.run("rotate-key", env={"SKILLWARD_NEW_SECRET_KEY": "n" * 40}).returncode == 1
    for _ in range(2):
        stop(server)
        new_key = "SKILLWARD_SECRET_KEY" in deployment.env and secrets.token_hex(32)
        rotated = deployment.run("rotate-key", env={"SKILLWARD_NEW_SECRET_KEY": new_key or ""})
        assert rotated.returncode == 0, rotated.stderr
        deployment.env |= {"SKILLWARD_SECRET_KEY": new_key} if new_key else {}
        deployment.start()
        assert expect(server.agent.call(name, {"n": 1}, token=token, key="first"), 200) == first
        assert call_id_in(call_tool(server.agent, name, {"n": 2})) == held_by_mcp
        expect(server.agent.call(name, {"n": 3}, token=token), 200)
        server.until_chained()
    server.owner.do("POST", f"/calls/{waiting}/decision", {"decision": "approve"})
    expect(server.agent.collect(waiting), 200)
    assert route.heard[-1].json == {"n": 2, "password": "hunter2"}
    server.until_chained()
    head_of(server, "--head", head)
    assert "secret key" in deployment.run("audit", "verify", env={"SKILLWARD_SECRET_KEY": old_key}).stderr
    assert old_key.strip().encode() not in deployment.stored_bytes()


@pytest.mark.scaled
def test_a_process_left_running_with_a_retired_key_serves_and_chains_nothing(own_server):
    server, new_key = own_server(), secrets.token_hex(32)
    name, deployment = server.publish(), server.deployment
    assert deployment.run("rotate-key", env={"SKILLWARD_NEW_SECRET_KEY": new_key}).returncode == 0
    expect(server.agent.call(name), 503, "UNAVAILABLE")
    deployment.env["SKILLWARD_SECRET_KEY"] = new_key
    deployment.kill_and_restart()
    expect(server.agent.call(name), 200)
    server.until_chained()
    head_of(server)


@pytest.mark.scaled
def test_workers_chain_batches_side_by_side_and_each_call_once(own_server):
    server = own_server()
    name, deployment = server.publish(), server.deployment
    server.agent.call(name)
    server.until_chained()
    deployment.stop()
    deployment.inside("add_old_calls", 3000)
    unchained = f"SELECT count(*) FROM {CALLS} WHERE sequence IS NULL"
    with psycopg.connect(deployment.env["DATABASE_URL"]) as slow_worker:
        slow_worker.execute(f"SELECT 1 FROM {CALLS} WHERE sequence IS NULL ORDER BY id LIMIT 500 FOR UPDATE")
        deployment.launch("worker").until_ready()
        deployment.start()
        eventually(lambda: deployment.sql(unchained) == [(500,)])
    server.until_chained()
    assert deployment.sql(f"SELECT count(DISTINCT sequence) FROM {CALLS}") == [(3001,)]
    assert deployment.sql("SELECT calls FROM skills_app_tally WHERE span = 0") == [(3001,)]
    assert deployment.sql(f"SELECT count(*) FROM {SEGMENTS} WHERE of_calls") == [(7,)]
    eventually(lambda: deployment.logs().count('"message":"call"') == 3001)
    head_of(server)

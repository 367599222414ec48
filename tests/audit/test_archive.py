"""Archive files, the calls that must stay in the database, and the jobs that keep the database from growing."""

import fcntl
import gzip
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import eventually
from tests.harness.clients import expect, id_of, writing
from tests.harness.commands import done, refused, stdout_of
from tests.harness.pages import visit
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import hang_up
from tests.harness.workflows import flow, reader

pytestmark = pytest.mark.slow


def count(deployment, table):
    return deployment.sql(f"SELECT count(*) FROM skills_app_{table}")[0][0]


def exported(deployment, *options):
    return list(map(json.loads, stdout_of(deployment.run("audit", "export", "--calls", *options)).splitlines()))


def verified(deployment, *options):
    return stdout_of(deployment.run("audit", "verify", *options)).strip()


def stored_ids(server):
    return {call["id"] for call in server.security.get("/calls")["results"]}


def expire_payloads(server, condition="true"):
    calls = f"SELECT id FROM skills_app_call WHERE {condition}"
    server.until_chained()
    server.deployment.sql(f"DELETE FROM skills_app_callpayload WHERE call_id IN ({calls})")


def test_the_server_archives_by_itself_and_its_file_shrinks(own_server):
    server = own_server(on=None)
    deployment, call_id = server.deployment, id_of(server.agent.call(server.publish()).json())
    deployment.inside("add_old_calls", 3000)
    expire_payloads(server)
    head, size = verified(deployment), deployment.sql("PRAGMA page_count")[0][0]
    deployment.env["SKILLWARD_ARCHIVE_AFTER"] = "1s"
    deployment.kill_and_restart()
    eventually(lambda: count(deployment, "call") == count(deployment, "segment") == 0)
    eventually(lambda: (deployment.home / "db.sqlite3").stat().st_size < size * 4096 / 2)
    assert verified(deployment, "--head", head) == head
    lines = [line for file in (deployment.home / "archive").glob("calls-*") for line in gzip.open(file)]  # noqa: SIM115
    assert sum(line.startswith(b'{"id"') for line in lines) == 3001

    expect(server.agent.collect(call_id), 410, "RESULT_EXPIRED")
    command = f"skillward audit export --calls --id {call_id}"
    assert command in expect(server.security.api("GET", f"/calls/{call_id}"), 404, "NOT_FOUND")["suggestion"]
    assert [call["id"] for call in exported(deployment, "--id", call_id)] == [call_id]
    page = visit(server.security)
    assert command in page.goto(f"/admin/skills_app/call/{call_id}/change/").text("#archived")
    assert "have been archived" in page.goto("/admin/skills_app/call/").text("#archived")


@pytest.mark.both_modes
def test_a_call_stays_in_the_database_for_as_long_as_anything_needs_it(own_server, upstream):
    server = own_server()
    deployment, name, guarded = server.deployment, server.publish(), server.publish()
    lost = server.publish(execution=writing(upstream.route(hang_up).url))
    workflow = server.publish(execution=flow(reader(server, upstream).step()))
    server.rule(guarded, when=f'history.exists(h, h.skill_name == "{name}" && h.succeeded == 60)')
    server.agent.call(name, user="ada", context="task")
    recent = call_id_in(call_tool(server.agent, name))  # It is in a default context.
    retained, keyed, unknown, parent = (
        id_of(reply.json())
        for reply in (
            server.agent.call(name, user="retained"),
            server.agent.call(name, key="key"),
            server.agent.call(lost),
            server.agent.call(workflow),
        )
    )
    (step,) = (call["id"] for call in server.security.get("/calls", parent_id=parent)["results"])
    expire_payloads(server, f"user_id != 'retained' AND skill_name != '{workflow}'")
    before = exported(deployment)
    done(deployment.archive())
    assert stored_ids(server) == {retained, keyed, recent, unknown, parent, step}
    assert exported(deployment) == before

    for _ in range(59):  # With this many, a process keeps the context's totals in memory.
        server.agent.call(name, user="ada", context="task")
    expect(server.agent.call(guarded, user="ada", context="task"), 403)
    server.owner.do("POST", f"/calls/{unknown}/settlement", {"outcome": "no_effect"})
    expire_payloads(server)
    done(deployment.archive())
    assert stored_ids(server) == {keyed, recent}
    (settled,) = exported(deployment, "--id", unknown)
    assert (settled["settlement"], settled["ran"]) == ("no_effect", False)
    callers = [("ada", "task"), ("bob", "task"), ("ada", "other")]
    assert [server.agent.call(guarded, user=u, context=c).status_code for u, c in callers] == [403, 200, 200]
    verified(deployment)


def test_verify_names_an_archive_file_that_is_changed_cut_or_missing(own_server, upstream, tmp_path):
    server = own_server(on=None)
    deployment, lost = server.deployment, server.publish(execution=writing(upstream.route(hang_up).url))
    unknown, gone = (id_of(server.agent.call(name).json()) for name in (lost, server.publish()))
    expire_payloads(server)
    deployment.stop()
    done(deployment.run("rotate-key"))
    assert "copied to the archive: 2. Calls that left the database: 1." in done(deployment.archive())
    (file,) = (deployment.home / "archive").glob("calls-*")
    head, content = verified(deployment), file.read_bytes()
    done(deployment.run("backup", tmp_path / "backup.zip"))

    changed = gzip.compress(gzip.decompress(content).replace(b'"status_code":200', b'"status_code":403'))
    for damaged, named in ((changed.ljust(len(content), b"\0"), "Altered"), (content[:-1], "Cut short")):
        file.write_bytes(damaged)
        assert f"{named}: the archive file {file}," in deployment.run("audit", "verify").stdout
        backup = deployment.run("backup", tmp_path / f"{named}.zip")
        assert (backup.returncode, f"{named}: the archive file {file}." in backup.stderr) == (3, True)
    assert f"Cut short: the archive file {file}," in refused(deployment.archive())
    shutil.rmtree(file.parent)
    assert f"Missing: the archive file {file}," in deployment.run("audit", "verify").stdout
    assert f"Missing: the archive file {file}." in refused(deployment.run("backup", tmp_path / "Missing.zip"))

    # In this one, the zip file itself is damaged where it holds the archive file.
    whole = (tmp_path / "backup.zip").read_bytes()
    (tmp_path / "rotten.zip").write_bytes(whole.replace(content, content[::-1]))
    for source, named in (("Missing", "Missing"), ("Altered", "Altered"), ("rotten", "Cut short")):
        file.unlink(missing_ok=True)
        restore = deployment.run("restore", tmp_path / f"{source}.zip", "--replace")
        assert (restore.returncode, "is restored" in restore.stdout) == (3, True)
        assert f"{named}: the archive file {file}." in restore.stderr

    done(deployment.run("restore", tmp_path / "backup.zip", "--replace"))
    done(deployment.run("restore", tmp_path / "Altered.zip", "--replace"))  # The whole file is kept.
    assert verified(deployment) == head
    assert [call["id"] for call in exported(deployment)] == [unknown, gone]
    deployment.sql("CREATE TABLE saved AS SELECT * FROM skills_app_call")
    deployment.sql("DELETE FROM skills_app_call")
    assert f"Missing: call {unknown}," in deployment.run("audit", "verify").stdout
    deployment.sql("INSERT INTO skills_app_call SELECT * FROM saved")

    # The file is lost for good, and later calls are archived all the same.
    file.write_bytes(b"")
    deployment.start()
    later = id_of(server.agent.call(server.publish()).json())
    expire_payloads(server)
    archived = done(deployment.archive())
    assert "copied to the archive: 1. Calls that left the database: 1." in archived
    assert (f"{file} is empty" in archived, stored_ids(server)) == (True, {unknown})
    for options, ids in (((), [unknown, later]), (("--id", unknown), [unknown])):
        export = deployment.run("audit", "export", "--calls", *options)
        assert f"Cut short: the archive file {file}," in refused(export)
        assert [json.loads(line)["id"] for line in export.stdout.splitlines()] == ids


@pytest.mark.scaled
def test_no_row_is_deleted_without_a_lasting_file_that_holds_it(own_server, tmp_path):
    server = own_server(ARCHIVE_AFTER="1s")
    deployment, name, folder = server.deployment, server.publish(), server.deployment.home / "archive"
    first = id_of(server.agent.call(name).json())
    expire_payloads(server)
    assert "Set SKILLWARD_ARCHIVE_PATH" in refused(deployment.archive(SKILLWARD_ARCHIVE_PATH=""))
    assert (stored_ids(server), folder.exists()) == ({first}, False)

    # An archiver died with one file half written, and the next has the lock.
    folder.mkdir()
    (folder / ".draft-1").write_bytes(b"half")
    settings = {"SKILLWARD_ARCHIVE_PATH": str(folder)}
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "Another process" in refused(deployment.run("audit", "archive", env=settings))
    # This one dies after it has recorded its file, and before it has deleted anything.
    deployment.sql("ALTER TABLE skills_app_stepresult RENAME TO away")
    assert deployment.run("audit", "archive", env=settings).returncode == 1
    deployment.sql("ALTER TABLE away RENAME TO skills_app_stepresult")
    assert (stored_ids(server), [call["id"] for call in exported(deployment)]) == ({first}, [first])
    done(deployment.run("audit", "archive", env=settings))
    assert (stored_ids(server), len(list(folder.glob("calls-*"))), list(folder.glob(".draft-*"))) == (set(), 1, [])

    # A worker with a disk of its own finds no file there.
    second = id_of(server.agent.call(name).json())
    expire_payloads(server)
    deployment.running("worker")[0].stop()
    deployment.launch("worker", env={"SKILLWARD_ARCHIVE_PATH": str(tmp_path)}).until_ready()
    ((detail,),) = eventually(lambda: deployment.sql("SELECT detail FROM skills_app_alert WHERE kind = 'archive'"))
    assert "is not there" in str(detail)
    assert (stored_ids(server), list(tmp_path.glob("calls-*"))) == ({second}, [])
    verified(deployment)


def test_one_run_erases_any_backlog_in_batches_and_old_totals_are_merged(own_server):
    server = own_server(on=None)
    deployment, name = server.deployment, server.publish()
    server.agent.call(name), server.agent.call(f"{name}/1.0.0")
    server.until_chained()
    deployment.stop()
    deployment.inside("add_old_calls", 6000, 10)
    assert deployment.inside("erasure_batches") == [500] * 24
    deployment.inside("add_old_calls", 6, 1_000_000)
    assert deployment.inside("erasure_batches") == [2, 6, 2, 2]

    copied, rows = "skill_name, skill_version, period, pinned, outcomes, latencies", count(deployment, "rollup")
    for hours in range(1, 121):
        copy = f"INSERT INTO skills_app_rollup ({copied}, hour) SELECT {copied}, %s FROM skills_app_rollup LIMIT {rows}"
        deployment.sql(copy, datetime.now(UTC) - timedelta(days=10, hours=hours))
    before, after = deployment.inside("merge_totals_in", 0)
    assert (after, count(deployment, "rollup")) == (before, 2 * rows)
    assert max(totals["outcomes"].get("200", 0) for totals in after) == 2 * 121

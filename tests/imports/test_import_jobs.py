"""Work on a whole import runs as a job: in bulk, in short transactions, with progress, and to be resumed."""

import json
import re
from datetime import UTC, datetime

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.openapi import document, import_document, operation
from tests.harness.pages import visit

ASYNC = {"Prefer": "respond-async"}
FORCED = {"status": "active", "force": True, "reason": "A test."}


def api_of(count):
    return document({f"/{n}": {"get": operation(f"op{n}")} for n in range(count)})


def start(account, path, body=None):
    reply = account.api("POST", path, body or {}, headers=ASYNC)
    job = expect(reply, 202)
    assert reply.headers["Location"] == f"/api/v1/imports/{job['import']}/jobs/{job['id']}"
    return reply.headers["Location"].removeprefix("/api/v1")


def stopped(account, job):
    return eventually(lambda: (found := account.get(job))["state"] != "running" and found, 60)


def events(server, action, prefix):
    statement = "SELECT target FROM policies_auditevent WHERE action = %s AND target LIKE %s"
    return sorted(target for (target,) in server.deployment.sql(statement, action, f"{prefix}%"))


def alerts(server, path):
    page = f"/admin/skills_app/import/{path.rpartition('/')[2]}/change/"
    return [title for (title,) in server.deployment.sql("SELECT title FROM skills_app_alert WHERE path = %s", page)]


def fail_at(server, name):
    """Makes SQLite fail on the audit event of this skill, which is the last write of a chunk."""
    server.deployment.sql(
        f"CREATE TRIGGER failing BEFORE INSERT ON policies_auditevent WHEN NEW.target LIKE '{name}@%' "
        "BEGIN SELECT RAISE(ABORT, 'A test.'); END"
    )


@pytest.mark.both_modes
def test_a_caller_that_does_not_wait_reads_the_result_from_the_job(server, upstream):
    prefix = unique("api")
    source = {"kind": "openapi", "document": api_of(3), "base_url": upstream.route().url, "prefix": prefix}
    job = stopped(server.author, start(server.author, "/imports", source))
    names, path = [f"{prefix}_op{n}" for n in range(3)], f"/imports/{job['import']}"
    assert (job["state"], job["processed"], job["total"], job["result"]["done"]) == ("done", 3, 3, names)

    expect(server.admin.api("POST", f"{path}/status", FORCED | {"reason": ""}, headers=ASYNC), 400)
    expect(server.author.api("POST", f"{path}/status", FORCED, headers=ASYNC), 403)
    assert "consequences" in expect(server.admin.api("POST", f"{path}/status?preview=true", FORCED, headers=ASYNC), 200)
    assert len(server.author.get(f"{path}/jobs")["results"]) == 1

    server.force(names[1])
    result = stopped(server.admin, start(server.admin, f"{path}/status", FORCED))["result"]
    assert result["done"] == [f"{names[0]}@1.0.0", f"{names[2]}@1.0.0"]
    assert [(each["version"], each["code"]) for each in result["refused"]] == [(f"{names[1]}@1.0.0", "STALE")]
    stopped(server.security, start(server.security, f"{path}/grants", {"account": server.agent.name}))
    expect(server.agent.call(names[2]), 200)


@pytest.mark.slow
def test_jobs_work_in_bulk_and_in_short_transactions_and_read_no_whole_table(own_server, upstream):
    server, count = own_server(), 300
    batch = import_document(server, api_of(count), upstream.route().url, "big", preview=True)
    queries, plans = server.deployment.inside("job_queries", batch["id"], server.agent.name)
    assert queries["apply"] < 1.4 * count
    assert queries["move"] < 0.8 * count
    assert queries["grant"] < 0.2 * count
    tables = "skills_app_(skill|version|importitem|accountgrant|rollout)|policies_auditevent"
    unbounded = [plan for plan in plans if re.match(rf"SCAN ({tables})\b|.*\((status|action)=", plan)]
    assert unbounded == ["SCAN skills_app_version USING INDEX version_with_callees"]

    # The rows that one transaction changes get the same revision.
    for table, revision in (("skill", "revision"), ("version", "activation")):
        sizes = server.deployment.sql(f"SELECT COUNT(*) FROM skills_app_{table} GROUP BY {revision}")
        assert max(sizes)[0] <= 100
    for action, each in (("version.registered", 1), ("version.forced", 1), ("grant.added", 2)):
        assert len(events(server, action, "big")) == each * count
    ((title,),) = server.deployment.sql("SELECT title FROM skills_app_alert WHERE kind = 'forced'")
    assert re.search(rf"is forcing.*\b{count}\b", title)
    assert server.deployment.run("audit", "verify").returncode == 0

    granted = server.security.do("POST", "/grants", {"account": server.account("agent").name, "tags": ["big"]})
    assert granted["added"] == count
    assert max(server.deployment.sql("SELECT COUNT(*) FROM skills_app_skill GROUP BY revision"))[0] <= 100


@pytest.mark.slow
@pytest.mark.both_modes
def test_a_job_that_is_sent_twice_or_killed_registers_each_skill_once(own_server, upstream):
    server, count = own_server(LEASE_SECONDS=3), 200
    path = f"/imports/{import_document(server, api_of(count), upstream.route().url, 'big', preview=True)['id']}"
    job = start(server.author, f"{path}/apply")
    assert start(server.author, f"{path}/apply") == job
    eventually(lambda: server.author.get(job)["processed"])
    server.deployment.kill_and_restart("up", "serve")

    left = stopped(server.author, job)
    assert (left["state"], len(left["result"]["remaining"])) == ("interrupted", count - left["processed"])
    assert [each["name"] for each in server.author.get(path)["imported"]] == left["result"]["done"]
    expect(server.account("author").api("POST", f"{job}/resume"), 403)
    listed = server.cli(server.author, "import-jobs", left["import"]).stdout
    assert re.search(rf"apply +interrupted +{left['processed']} of {count}", listed)

    # Just after a crash, the job still counts as running.
    server.deployment.sql("UPDATE skills_app_importjob SET seen_at = %s", datetime.now(UTC))
    resumed = server.cli(server.author, "import-jobs", left["import"], "--resume", left["id"])
    assert "seems to be running" in resumed.stderr
    assert f"Registered {count} of {count}." in resumed.stderr
    assert resumed.stdout == f"{count} done, 0 refused.\n"
    assert events(server, "version.registered", "big") == sorted(f"big_op{n}@1.0.0" for n in range(count))


@pytest.mark.slow
def test_the_page_shows_a_large_jobs_progress_and_resumes_it(own_server, upstream):
    server, count = own_server(), 101
    page = visit(server.admin, at="/admin/skills_app/import/do/openapi/")
    page.attach("document", "big.json", json.dumps(api_of(count)).encode())
    page.fill(base_url=upstream.route().url, name_prefix="big")
    page.press("Preview")

    def when_stopped():
        eventually(lambda: "HX-Refresh" in page.http.get(page.url.replace("change/", "jobs/")).headers, 60)
        page.reload()

    when_stopped()
    fail_at(server, "big_op100")
    page.press("Import")
    page.shows("It has started")
    when_stopped()
    done = len(events(server, "version.registered", "big"))
    assert 25 <= done < count
    page.shows("interrupted", f"{done} of {count} skills", f"{count - done} new")

    server.deployment.sql("DROP TRIGGER failing")
    page.press("Resume the job")
    page.press("Resume the job")
    when_stopped()
    assert "interrupted" not in page.text()
    page.shows(f"{count} imported")


@pytest.mark.slow
def test_a_job_ends_when_its_account_loses_the_role_and_a_resumed_one_refuses_changed_content(own_server, upstream):
    server, admin = (started := own_server()), started.account("admin")
    path = f"/imports/{import_document(server, api_of(45), upstream.route().url, 'big')['id']}"
    server.author.do("POST", f"{path}/review-request", {})
    assert len(alerts(server, path)) == 1
    fail_at(server, "big_op44")
    job = start(admin, f"{path}/status", FORCED)
    assert stopped(admin, job)["processed"] == 40
    assert len(alerts(server, path)) == 2
    server.deployment.sql("DROP TRIGGER failing")
    server.deployment.sql(
        "UPDATE skills_app_version SET digest = 'other' WHERE id = (SELECT MAX(id) FROM skills_app_version)"
    )
    result = admin.do("POST", f"{job}/resume")["result"]
    assert (len(result["done"]), [each["version"] for each in result["refused"]]) == (44, ["big_op44@1.0.0"])
    assert server.deployment.sql("SELECT kind FROM skills_app_alert ORDER BY id") == [("review",), ("forced",)]

    server.deployment.sql(
        "CREATE TRIGGER demoting AFTER INSERT ON policies_auditevent BEGIN DELETE FROM policies_account_groups "
        "WHERE account_id = (SELECT id FROM policies_account WHERE name = NEW.actor); END"
    )
    every = {each["name"]: each["digest"] for each in admin.get(path)["imported"]}
    failed = stopped(server.admin, start(admin, f"{path}/status", {"status": "inactive", "digests": every}))
    assert (failed["state"], failed["processed"], failed["error"]["code"]) == ("failed", 40, "FORBIDDEN")
    assert len(failed["result"]["remaining"]) == 5

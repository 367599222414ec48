"""Restoring an embedded backup into PostgreSQL. test_upgrades.py moves every kind of data, and earlier releases'."""

import contextlib
import json

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, writing
from tests.harness.commands import LAUNCHER, done, refused, run, stdout_of
from tests.harness.deployment import Deployment
from tests.harness.upstream import Held

pytestmark = pytest.mark.scaled

# jsonb has no exponents and no negative zero, sorts keys, and COPY gives backslashes and tabs a meaning.
AWKWARD = {"zz": [1e16, 1.5e300, 5e-324, -0.0, 1.0, 10**30], "a": "\\N\t\\u0000 😀\r\n\\."}


@pytest.fixture
def scaled(servers, postgres, tmp_path):
    deployment = Deployment(tmp_path, postgres, copy_of=servers.empty(postgres), program=LAUNCHER, LEASE_SECONDS=2)
    with contextlib.closing(deployment):
        yield deployment


def test_a_move_keeps_awkward_values_and_sends_no_write_twice(own_server, scaled, upstream, tmp_path):
    server, route, file = own_server(on=None), upstream.route(held := Held()), tmp_path / "备份 1.zip"
    server.issuer.do("PUT", "/users/ada", {"attributes": AWKWARD})
    server.rule("other", "provide", values=AWKWARD)
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    calls = [server.agent.call_async(name) for _ in range(2)]
    eventually(lambda: route.heard)
    server.until_chained()
    head = stdout_of(server.deployment.run("audit", "verify")).strip()
    assert server.deployment.sql("SELECT 1 FROM policies_auditevent WHERE after LIKE '%1e+16%-0.0%'")
    done(server.deployment.run("backup", file))
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200, 200]

    command = refused(scaled.run("restore", file)).partition("Print that key with: ")[2]
    scaled.env["SKILLWARD_SECRET_KEY"] = stdout_of(run("sh", "-c", command)).strip()
    assert "Unfinished writes: 2" in done(scaled.run("restore", file))
    assert "already holds data" in refused(scaled.run("restore", file))
    scaled.start()
    agent, issuer = (AccountClient(scaled.url, each.name, each.key) for each in (server.agent, server.issuer))
    for call_id in calls:
        expect(agent.collect(call_id), 502, "OUTCOME_UNKNOWN")
    assert len(route.heard) == 2
    assert json.dumps(issuer.get("/users/ada")["attributes"], sort_keys=True) == json.dumps(AWKWARD, sort_keys=True)
    done(scaled.run("audit", "verify", "--head", head))


def test_a_refused_move_changes_nothing(scaled, tmp_path):
    (folder := tmp_path / "embedded").mkdir()
    old = Deployment(folder, program=LAUNCHER, SECRET_KEY=scaled.env["SKILLWARD_SECRET_KEY"])
    file = tmp_path / "backup.zip"
    old.migrate()
    old.add_root()
    old.set_variables(MAIL_TOKEN="old")

    def back_up_with(label):
        old.sql("UPDATE policies_apikey SET label = %s", label)
        file.unlink(missing_ok=True)
        done(old.run("backup", file))

    def stored():
        rows = {table: sorted(map(repr, scaled.sql(f"SELECT * FROM {table}"))) for table in scaled.tables()}
        return rows, {path.name: path.read_bytes() for path in scaled.home.iterdir() if path.name != "lock"}

    def refusal(*options):
        before, said = stored(), refused(scaled.run("restore", file, *options))
        assert stored() == before
        return said

    back_up_with("a\0b")
    assert "policies_apikey.label in the row 1: it holds the NUL character" in refusal()
    back_up_with("")
    assert "for the embedded mode" in refusal("--replace")
    scaled.sql("CREATE TABLE orders (id integer)")
    assert "not Skillward's, such as orders" in refusal()
    scaled.sql("DROP TABLE orders")
    scaled.set_variables(MAIL_TOKEN="new")
    assert "lose its value of MAIL_TOKEN" in refusal()
    (scaled.home / "env").unlink()
    web = scaled.launch("serve", "--port", scaled.port).until_ready()
    assert "Stop every process" in refused(scaled.run("restore", file))
    web.stop()

    # Evidence of tampering moves with the data.
    old.sql("UPDATE policies_auditevent SET mark = '' WHERE id = 1")
    back_up_with("")
    assert "already broken in the backup. Inserted: event 1" in done(scaled.run("restore", file))
    assert (scaled.home / "env").read_text() == (old.home / "env").read_text()


def test_after_a_move_no_process_runs_on_the_embedded_database(scaled, tmp_path):
    old = Deployment(tmp_path, program=LAUNCHER, SECRET_KEY=scaled.env["SKILLWARD_SECRET_KEY"])
    old.migrate()
    assert "need DATABASE_URL" in refused(scaled.run("worker", env={"DATABASE_URL": ""}))
    done(old.run("backup", file := tmp_path / "backup.zip"))
    assert "The embedded database is now in" in done(scaled.run("restore", file, "--resume"))
    (kept,) = old.home.rglob("db.sqlite3")
    assert kept.parent.name.startswith("moved-")

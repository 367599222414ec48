"""The two promises: what a release stored opens whole, and programs that were written for it keep working."""

import contextlib
import gettext
import json

import pytest

from tests.harness import free_port, unique
from tests.harness.clients import AccountClient, Server, expect
from tests.harness.commands import ROOT, SKILLWARD, done, run, source_at, stdout_of
from tests.harness.deployment import Deployment
from tests.harness.installing import Environment
from tests.harness.openapi import document, operation
from tests.harness.releasing import releasable
from tests.harness.stored_things import KINDS, SETTINGS
from tests.harness.upstream import UpstreamReply

pytestmark = pytest.mark.slow

# Each release's commit, and any package that it needed and did not declare. A new release is one more line.
RELEASES = {
    "890ccef": ["packaging"],
}
# Tables that libraries make and Skillward never writes to, and the old and new names of one whose rows are brief.
ALWAYS_EMPTY = {
    *("policies_authorizationcode", "policies_idtoken", "policies_devicegrant"),
    *("auth_group_permissions", "policies_account_user_permissions", "django_admin_log"),
    *("guardian_groupobjectpermission", "guardian_userobjectpermission"),
    *("axes_accessattemptexpiration", "axes_accessfailurelog", "axes_accesslog"),
    *("skills_app_toollisting", "skills_app_upstreamrequest"),
    "skills_app_queueoutage",  # It has rows only with Redis, while a queue has no worker.
    "skills_app_link",  # Only 890ccef writes to it.
}
# These are worked out for each reply, so a release may word them otherwise.
NOT_STORED = {"findings", "next_step", "warnings"}

CLIENT = """
import json, sys
from skills_app.client import Agent
url, key, name = sys.argv[1:]
agent = Agent(url, key, user="李雷")
pending = agent.call(name, {}, wait=0)
replies = [agent.call(name, {}), agent.wait(pending.call_id), agent.call("no_such_skill", {})]
tools = [tool["name"] for tool in agent.tools("anthropic", query=name, limit=1)]
print(json.dumps([[reply.data if reply.ok else reply.code for reply in replies], tools, name in agent.prompt()]))
"""


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each is installed from this repository's history, with the versions that it had locked."""
    installed = {}
    for commit, undeclared in RELEASES.items():
        folder = tmp_path_factory.mktemp("release")
        source = source_at(commit, folder)
        installed[commit] = Environment(folder / "venv")
        installed[commit].pip("install", "--constraint", source / "requirements.txt", source, *undeclared)
    return installed


def fill(deployment, upstream):
    """Returns the server, and for each kind of stored thing the rest of its function."""
    deployment.migrate()
    server = Server(deployment.start())
    server.allow(upstream.origin)
    tables = deployment.tables()
    checks = [kind(server, upstream) for table, kind in KINDS if table in tables]
    for check in checks:
        next(check)
    server.until_chained()
    empty = {table for table in tables if not deployment.sql(f"SELECT 1 FROM {table} LIMIT 1")}
    assert empty - ALWAYS_EMPTY == set(), "Store something in these, in tests/harness/stored_things.py."
    return server, checks


def read_everything(admin):
    """The management API's reply for each thing that is stored, by its path."""
    found = {}

    def rows(path):
        return one(path)["results"]

    def one(path):
        found[path] = admin.get(path, limit=1000)
        return found[path]

    # Unfinished calls go on as soon as a worker starts, and change their skills' totals.
    calls = admin.get("/calls", limit=1000)["results"]
    unfinished = [call for call in calls if call["state"] in ("queued", "running")]
    busy = {f"/skills/{call['skill']}" for call in unfinished}
    for path in ("/groups", "/destinations", "/users", "/consents", "/policies", "/events"):
        rows(path)
    for account in rows("/accounts"):
        rows(f"/accounts/{account['name']}/keys")
    for batch in rows("/imports"):
        one(f"/imports/{batch['id']}")
    for skill in (f"/skills/{each['name']}" for each in rows("/skills")):
        one(f"{skill}/grants")
        if skill not in busy:
            one(f"{skill}/rollout")
        for version in (f"{skill}/versions/{each['version']}" for each in one(skill)["versions"]):
            for part in ("", "/reviews", "/breaker"):
                one(version + part)
    for call in calls:
        if call not in unfinished:
            one(f"/calls/{call['id']}")
    return found


def lost(old, new, path=""):
    """Where `new` lacks something of `old`. It may have more fields, and more rows in a list of them."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = old.keys() - NOT_STORED
        return [at for key in keys for at in lost(old[key], new.get(key, "absent"), f"{path} {key}")]
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(row, dict) for row in old):
        return [f"{path}: {row}" for row in old if all(lost(row, other) for other in new)]
    return [] if old == new else [f"{path}: {old!r} is now {new!r}"]


@pytest.mark.both_modes
@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_stored_opens_whole(releases, commit, postgres, upstream, tmp_path):
    with contextlib.closing(Deployment(tmp_path, postgres, program=releases[commit].program, **SETTINGS)) as deployment:
        server, checks = fill(deployment, upstream)
        before, head = read_everything(server.admin), deployment.run("audit", "verify").stdout.strip()
        deployment.stop()

        deployment.program = SKILLWARD
        if postgres:
            deployment.migrate()
        deployment.start()
        assert lost(before, {path: server.admin.get(path, limit=1000) for path in before}) == []
        for check in checks:
            assert list(check) == []
        server.until_chained()
        done(deployment.run("audit", "verify", "--head", head))
        assert "Traceback" not in deployment.logs()

        deployment.stop()
        exported = sorted(stdout_of(deployment.run("audit", "export", "--calls")).splitlines())
        deployment.sql("DELETE FROM skills_app_callpayload")
        done(deployment.archive())
        assert deployment.sql("SELECT count(*) FROM skills_app_link") == [(0,)]
        assert deployment.sql("SELECT count(*) FROM skills_app_call")[0][0] < len(exported)
        assert sorted(stdout_of(deployment.run("audit", "export", "--calls")).splitlines()) == exported
        done(deployment.run("audit", "verify", "--head", head))
        deployment.sql("UPDATE policies_auditevent SET actor = 'someone' WHERE id = 2")
        assert "Altered: event 2," in deployment.run("audit", "verify").stdout


@pytest.mark.scaled
def test_something_in_each_of_todays_tables_moves_to_postgresql(servers, postgres, upstream, tmp_path, monkeypatch):
    """This also covers a new kind of stored thing before it is released, so that adding that release takes one line."""
    empty = servers.empty(postgres)
    port = free_port()  # The checks remember the server's address, so both deployments get the same one.
    monkeypatch.setattr("tests.harness.deployment.free_port", lambda: port)
    (folder := tmp_path / "scaled").mkdir()
    with (
        contextlib.closing(Deployment(tmp_path, **SETTINGS)) as old,
        contextlib.closing(Deployment(folder, postgres, copy_of=empty, **SETTINGS)) as new,
    ):
        server, checks = fill(old, upstream)
        assert len(checks) == len(KINDS)
        before, head = read_everything(server.admin), old.run("audit", "verify").stdout.strip()
        old.stop()
        done(old.run("backup", tmp_path / "backup.zip"))

        # The new database was migrated with another key, as after deploy/make-env.
        new.env["SKILLWARD_SECRET_KEY"] = (old.home / "secret_key").read_text().strip()
        done(new.run("restore", tmp_path / "backup.zip", "--resume"))
        count = "SELECT count(*) FROM {}".format
        added = {table: new.sql(count(table))[0][0] - old.sql(count(table))[0][0] for table in new.tables()}
        # The restore leaves an event, and an alert that goes to no channel.
        assert {table: n for table, n in added.items() if n} == {"policies_auditevent": 1, "skills_app_alert": 1}
        server.deployment = new.start()
        assert lost(before, {path: server.admin.get(path, limit=1000) for path in before}) == []
        for check in checks:
            assert list(check) == []
        server.until_chained()
        done(new.run("audit", "verify", "--head", head))
        assert "Traceback" not in new.logs()


@pytest.mark.parametrize("commit", RELEASES)
def test_each_sentence_that_a_release_could_store_still_has_its_chinese(commit, tmp_path):
    folders = source_at(commit, tmp_path), ROOT
    old, new = (gettext.translation("django", each / "skills_app/locale", ["zh_Hans"])._catalog for each in folders)
    assert old.keys() - new.keys() == set(), "Keep a reworded sentence in django.po, as an obsolete (#~) entry."


@pytest.mark.both_modes
@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_backup_is_restored(servers, releases, commit, postgres, tmp_path):
    (folder := tmp_path / "restored").mkdir()
    with (
        contextlib.closing(Deployment(tmp_path, program=releases[commit].program)) as old,
        contextlib.closing(Deployment(folder, postgres, copy_of=postgres and servers.empty(postgres))) as new,
    ):
        server = Server(old.start())
        reply = expect(server.agent.call(name := server.publish(), key="once"), 200)
        done(old.run("backup", tmp_path / "backup.zip"))
        if postgres:
            key = (old.home / "secret_key").read_text().strip()
            new.env |= {"DATABASE_URL": postgres.new_database(), "SKILLWARD_SECRET_KEY": key}
        done(new.run("restore", tmp_path / "backup.zip"))
        assert AccountClient(new.start().url, "", server.agent.key).call(name, key="once").json() == reply
        done(new.run("audit", "verify"))


@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_command_line_and_client_work_with_todays_server(releases, commit, server, upstream, tmp_path):
    release, route, agent = releases[commit], upstream.route(UpstreamReply({"aqi": 21})), server.account("agent")

    def command(*arguments):
        env = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": server.admin.key}
        return stdout_of(run(*release.program, *arguments, env=env, cwd=tmp_path))

    name, api = unique("air"), document({"/": {"get": operation("list")}}, servers=[{"url": route.url}])
    (tmp_path / "air.json").write_text(json.dumps(releasable(route.url, name)))
    (tmp_path / "api.json").write_text(json.dumps(api))
    command("register", "air.json")
    command("release", f"{name}@1.0.0", "--force", "--reason", "A test.")
    for account in (agent, server.admin):
        command("grant", name, account.name)
    assert json.loads(command("call", name, "{}"))["data"] == {"aqi": 21}
    command("test", f"{name}@1.0.0")
    command("doctor", "air.json", f"{server.url}/skills/{name}", "--agent", agent.name)
    command("download", f"{name}@1.0.0", "-o", "downloaded.yaml")
    assert "Unchanged" in command("register", "downloaded.yaml")
    assert "1 imported" in command("import", "api.json", "--prefix", unique("api"))
    rule = server.rule(unique("other"))
    (tmp_path / "rules.yaml").write_text(command("policies", "export"))
    assert f"unchanged: {rule}" in command("policies", "load", "rules.yaml")

    said = json.loads(release.script(CLIENT, server.url, agent.key, name))
    assert said == [[{"aqi": 21}, {"aqi": 21}, "SKILL_NOT_FOUND"], [name], True]

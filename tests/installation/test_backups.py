"""Backing up, restoring and upgrading."""

import contextlib
import itertools
import stat
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, id_of, reading, writing
from tests.harness.commands import LAUNCHER, done, refused
from tests.harness.deployment import Deployment
from tests.harness.pages import visit
from tests.harness.upstream import Held
from tests.harness.workflows import flow, reader, writer
from tests.people.accounts import person_of
from tests.people.oauth import Editor

pytestmark = pytest.mark.slow


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with contextlib.closing(Deployment(tmp_path / "elsewhere", program=LAUNCHER)) as deployment:
        yield deployment


@pytest.mark.parametrize("settings", [{}, {"SECRET_KEY": "k" * 40}], ids=["generated key", "given key"])
def test_a_backup_made_under_load_restores_everything(own_server, upstream, elsewhere, tmp_path, settings):
    server, route, file = own_server(on=None, **settings), upstream.route(), tmp_path / "备份 1.zip"
    server.allow(upstream.origin, MAIL_TOKEN="a-mail-token")
    auth = {"type": "bearer_token", "token_source": "env:MAIL_TOKEN"}
    name = server.publish(security_requirements=[{"data_retention": "0d"}], execution=writing(route.url, auth=auth))
    before, busy, stop = expect(server.agent.call(name, key="before"), 200), server.publish(), threading.Event()

    def keep_calling():
        return {server.agent.call(busy).status_code for _ in iter(stop.is_set, True)}

    with ThreadPoolExecutor() as pool:
        load = pool.submit(keep_calling)
        backup = server.deployment.run("backup", file)
        stop.set()
        assert load.result() == {200}
    done(backup)
    done(elsewhere.run("restore", file))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (file, *elsewhere.home.iterdir())}
    assert (modes, stat.S_IMODE(elsewhere.home.stat().st_mode)) == ({0o600}, 0o700)

    agent = AccountClient(elsewhere.start().url, server.agent.name, server.agent.key)
    assert expect(agent.call(name, key="before"), 200) == before
    expect(agent.call(name), 200)
    assert [heard.headers["Authorization"] for heard in route.heard] == ["Bearer a-mail-token"] * 2


@pytest.mark.both_modes
def test_a_write_that_was_queued_in_a_backup_is_not_sent_again(own_server, upstream, postgres, tmp_path):
    server, held, file = own_server(LEASE_SECONDS=2), Held(), tmp_path / "backup"
    deployment, write, read = server.deployment, upstream.route(held), upstream.route(held)
    names = [
        server.publish(execution=kind(route.url, max_concurrency=1, **LONG_TIMEOUT))
        for kind, route in ((writing, write), (reading, read))
    ]
    calls = [server.agent.call_async(name) for name in names for _ in range(2)]
    eventually(lambda: write.heard and read.heard)
    if postgres:
        postgres.tool("pg_dump", "--format=custom", "--file", file, deployment.env["DATABASE_URL"])
    else:
        done(deployment.run("backup", file))
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 4

    if not postgres:
        assert "Another server" in refused(deployment.run("restore", file, "--replace"))
    for process in deployment.running():
        process.kill()
    if postgres:
        deployment.env["DATABASE_URL"] = postgres.new_database()
        postgres.tool("pg_restore", "--no-owner", "--dbname", deployment.env["DATABASE_URL"], file)
        said = done(deployment.run("migrate", "--restored"))
    else:
        assert "--replace" in refused(deployment.run("restore", file))
        said = done(deployment.run("restore", file, "--replace"))
        assert len(list(deployment.home.glob("replaced-*/db.sqlite3"))) == 1
    assert ("Unfinished writes: 2" in said, "is forgotten" in said) == (bool(postgres), True)
    deployment.start()
    # What became of the writes is known only from the data that was replaced.
    ends = [502, 502, 200, 200] if postgres else [200] * 4
    assert [server.agent.collect(call_id).status_code for call_id in calls] == ends
    assert len(write.heard) == 2
    assert len(server.security.get("/events", action="installation.restored")["results"]) == 1


def listed_for(agent):
    return {skill["name"] for skill in expect(agent.request("GET", "/skills"), 200)["skills"]}


def test_a_restore_undoes_no_revocation_erasure_or_write_and_tells_security(own_server, upstream, tmp_path):
    server, file = own_server(), tmp_path / "backup.zip"
    mail, off, ungranted, agent = writer(server, upstream), server.publish(), server.publish(), server.agent
    consent, leaked, security = server.consent("lin"), server.account("agent"), server.security
    workflow = server.publish(execution=flow(reader(server, upstream).step(), writer(server, upstream).step()))
    server.budget(mail.name, 10)
    expect(agent.call(mail.name, {"price": 0, "text": "ada-private-words"}, user="ada"), 200)
    demoted, member = server.account("admin"), server.account("agent")
    server.admin.do("POST", "/groups", {"name": "team", "members": [member.name]})
    server.admin.do("POST", f"/skills/{ungranted}/grants", {"group": "team", "right": "call"})
    server.admin.do("POST", "/toolsets", {"name": "kit", "skills": [ungranted]})
    server.admin.do("POST", "/toolsets/kit/grants", {"account": agent.name})
    kept, dropped, tagged = (
        server.publish(execution=reading(upstream.origin), tags=tags) for tags in ([], [], ["bulk"])
    )
    outsider, narrowed = server.account("agent"), {"name": "narrowed", "tags": ["bulk"]}
    server.admin.do("POST", "/toolsets", narrowed | {"skills": [kept, dropped, mail.name]})
    server.admin.do("POST", "/toolsets/narrowed/grants", {"account": outsider.name})
    assert listed_for(outsider) == {kept, dropped, tagged, mail.name}
    server.rule(waits := server.publish(execution=writing(upstream.route().url)), "require_approval")
    cancelled = id_of(expect(agent.call(waits), 202))
    editor, page = Editor(server.url), visit(person_of(server), at="/me")
    tokens = editor.sign_in(page)
    done(server.deployment.run("backup", file))

    blocked = Editor(server.url).name
    security.do("PATCH", f"/clients/{security.get('/clients', name=blocked)['results'][0]['id']}", {"state": "blocked"})
    expect(agent.cancel(cancelled), 200)
    server.admin.do("PATCH", f"/accounts/{demoted.name}", {"roles": ["auditor"]})
    server.admin.do("PATCH", f"/accounts/{member.name}", {"user_source": "token"})
    server.admin.do("PATCH", "/groups/team", {"members": []})
    (key,) = server.admin.get(f"/accounts/{leaked.name}/keys")["results"]
    server.admin.do("DELETE", f"/accounts/{leaked.name}/keys/{key['id']}")
    server.issuer.do("DELETE", f"/consents/{consent['id']}")
    security.do("DELETE", "/users/ada")
    server.issuer.do("PUT", "/users/bob", {"active": False})
    server.admin.do("PATCH", f"/skills/{off}", {"enabled": False})
    server.admin.do("DELETE", f"/skills/{ungranted}/grants", {"account": agent.name, "right": "call"})
    server.admin.do("DELETE", "/toolsets/kit")
    narrowing = {"skills": [kept, mail.name, server.publish()], "tags": [], "read_only": True}
    server.admin.do("PATCH", "/toolsets/narrowed", narrowing)
    sent, flowed = expect(agent.call(mail.name, {"price": 7}, key="once"), 200), expect(agent.call(workflow), 200)
    server.deployment.stop()
    done(server.deployment.run("restore", file, "--replace"))
    server.deployment.start()

    assert (expect(agent.call(mail.name, {"price": 7}, key="once"), 200), len(mail.heard)) == (sent, 2)
    assert len(security.get("/calls", parent_id=id_of(flowed))["results"]) == 2
    refusals = [
        *(leaked.call(off), agent.call(off), agent.call(ungranted), agent.call(mail.name, {"price": 7})),
        *(agent.call(mail.name, {"price": 0}, token=consent["token"]), agent.call(mail.name, user="bob")),
    ]
    assert [each.status_code for each in refusals] == [401, 410, 404, 429, 403, 403]
    refusals = [demoted.api("POST", "/groups", {"name": "x"}), member.call(ungranted), agent.collect(cancelled)]
    assert [each.status_code for each in refusals] == [403, 404, 409]
    assert listed_for(outsider) == {kept}
    assert server.admin.get(f"/accounts/{member.name}")["user_source"] == "token"
    assert (editor.works(tokens), Editor(server.url, client_name=blocked).ask(page).status_code) == (False, 403)
    files = [path for path in server.deployment.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"ada-private-words" in path.read_bytes()] == []
    visit(security).shows("A backup was restored", "is forgotten")
    server.until_chained()
    done(server.deployment.run("audit", "verify"))


def test_a_file_that_is_no_whole_backup_changes_nothing(elsewhere, tmp_path):
    good = tmp_path / "good.zip"
    assert "no Skillward home" in refused(elsewhere.run("backup", good))
    done(elsewhere.run("migrate"))
    done(elsewhere.run("backup", good))
    assert "exists already" in refused(elsewhere.run("backup", good))
    assert "cannot be written" in refused(elsewhere.run("backup", tmp_path / "no" / "folder.zip"))
    assert "pg_dump" in refused(elsewhere.run("backup", tmp_path / "x", env={"DATABASE_URL": "postgresql:///none"}))
    numbers = itertools.count()

    def changed(**members):
        path = tmp_path / f"changed-{next(numbers)}.zip"
        with zipfile.ZipFile(good) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                if (content := members.get(name.partition(".")[0], source.read(name))) is not None:
                    target.writestr(name, content)
        return path

    (cut := tmp_path / "cut.zip").write_bytes(good.read_bytes()[:-200])
    files = {
        cut: "damaged",
        elsewhere.home / "db.sqlite3": "damaged",
        changed(secret_key=None): "damaged",
        changed(db=b"not a database, " * 100): "damaged",
        changed(db=b""): "damaged",
        changed(secret_key=b"another key"): "secret key",
        changed(secret_key=b"\xff\xfe"): "damaged",
    }
    before = {name: (elsewhere.home / name).read_bytes() for name in ("db.sqlite3", "secret_key", "env", ".gitignore")}
    for file, cause in files.items():
        assert cause in refused(elsewhere.run("restore", file, "--replace")), file
    assert before == {path.name: path.read_bytes() for path in elsewhere.home.iterdir() if path.name != "lock"}


def test_data_from_before_the_last_migration_opens_whole(own_server, upstream):
    server, route = own_server(), upstream.route()
    name = server.publish(execution=writing(route.url))
    reply, deployment = expect(server.agent.call(name), 200), server.deployment
    for process in deployment.running():
        process.kill()
    done(deployment.manage("migrate", "policies", "0001"))
    done(deployment.manage("migrate", "skills_app", "0002"))
    assert "skillward migrate" in refused(deployment.run("account", "late", "--role", "agent"))
    done(deployment.run("migrate"))
    deployment.start()
    assert expect(server.agent.collect(id_of(reply)), 200) == reply
    expect(server.agent.call(name, key="new"), 200)
    server.until_chained()
    done(deployment.run("audit", "verify"))


def test_a_database_from_a_later_release_is_refused(elsewhere):
    done(elsewhere.run("migrate"))
    elsewhere.sql(
        "INSERT INTO django_migrations (app, name, applied) VALUES ('skills_app', '9999_later', '2030-01-01')"
    )
    assert "later release" in refused(elsewhere.run("migrate"))

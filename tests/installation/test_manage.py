"""Django's own commands, through manage.py."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, PASSWORD, AccountClient, Server, expect, writing
from tests.harness.commands import MANAGE, ROOT, done, refused
from tests.harness.pages import visit
from tests.harness.upstream import Held

pytestmark = pytest.mark.slow


def test_after_migrate_and_createsuperuser_runserver_serves_people_and_agents(embedded):
    for command in ("createsuperuser", "showmigrations"):
        assert "There is no Skillward home" in refused(embedded.manage(command))
    done(embedded.manage("migrate"))
    # It asks again after a bad name, a weak password, and two passwords that differ.
    typed = ["Bad Name", "管理员", "123", PASSWORD, "another long password", PASSWORD, PASSWORD]
    said = done(embedded.manage("createsuperuser", stdin="\n".join([*typed, ""])))
    assert ("cannot be a name" in said, "too short" in said) == (True, True)
    embedded.launch("runserver", embedded.port, "--noreload", program=MANAGE).until_ready()

    page = visit(AccountClient(embedded.url, "管理员", ""))
    page.press("Add an agent")
    page.press("Add an agent")
    agent = AccountClient(embedded.url, "", page.text("#new-key"))
    assert expect(agent.call("calculate", {"expression": "1 + 1"}), 200)["data"] == {"result": 2}
    assert "account.created" in page.goto("/admin/policies/auditevent/?q=管理员").text("#result_list")
    assert "already in use" in refused(embedded.manage("runserver", embedded.port))


def test_createsuperuser_takes_its_variables_and_changes_no_account_that_exists(server):
    name, manage = unique("boss"), server.deployment.manage
    given = {"DJANGO_SUPERUSER_USERNAME": name, "DJANGO_SUPERUSER_PASSWORD": "123"}
    assert "too short" in refused(manage("createsuperuser", "--noinput", env=given))
    done(manage("createsuperuser", "--noinput", env=given | {"DJANGO_SUPERUSER_PASSWORD": PASSWORD}))
    assert server.admin.get(f"/accounts/{name}")["roles"] == ["admin"]
    assert "exists" in refused(manage("createsuperuser", "--noinput", "--name", server.agent.name))
    assert server.admin.get(f"/accounts/{server.agent.name}")["roles"] == ["agent"]


def test_changepassword_is_audited(server):
    name, manage = unique("boss"), server.deployment.manage
    assert "no account named" in refused(manage("changepassword", name))
    said = done(manage("createsuperuser", "--noinput", "--username", name, "--email", "boss@example.com"))
    assert (f"changepassword {name}" in said, "--email is not kept" in said) == (True, True)
    assert "nothing is changed" in refused(manage("changepassword", name))
    done(manage("changepassword", name, stdin=f"{PASSWORD}\n" * 2))
    assert server.admin.get("/events", target=name)["results"][0]["after"]["password_changed"] is True
    assert visit(AccountClient(server.url, name, "")).url == f"{server.url}/admin/"


def test_runserver_lets_a_running_write_end_and_starts_again_when_the_code_changes(embedded, upstream, tmp_path):
    # A copy, so that the change disturbs no other test.
    for name in ("governance", "policies", "skills_app", "templates"):
        shutil.copytree(ROOT / name, tmp_path / name)
    manage = [sys.executable, shutil.copy(ROOT / "manage.py", tmp_path)]
    process = embedded.launch("runserver", embedded.port, program=manage).until_ready()
    server, route = Server(embedded), upstream.route(held := Held())
    server.allow(upstream.origin)
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))

    def edit(file, old, new):
        path, reloads = tmp_path / file, process.output().count("changed, reloading")
        path.write_text(path.read_text().replace(old, new))
        # It is touched until the reloader reacts, since a reloader that has just started may not know the file yet.
        eventually(lambda: process.output().count("changed, reloading") > reloads or path.touch())

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.agent.call, name)
        eventually(lambda: route.heard)
        edit("skills_app/gateway/rest.py", '{"status": "ok"}', '{"status": "changed"}')
        eventually(lambda: requests.get(f"{server.url}/readyz").status_code == 503)
        held.release()
        expect(answer.result(), 200)
    eventually(lambda: process.output().count("is ready") == 2)
    assert requests.get(f"{server.url}/healthz").json() == {"status": "changed"}
    assert "Traceback" not in process.output()

    edit("governance/urls.py", "urlpatterns =", "urlpatterns = =")
    eventually(lambda: "SyntaxError" in process.output())
    assert process.output().count("is ready") == 2
    edit("governance/urls.py", "= =", "=")
    eventually(lambda: process.output().count("is ready") == 3)


def test_test_fails_and_names_the_command_that_runs_the_tests(embedded):
    assert "make test" in refused(embedded.manage("test", "policies", "--parallel", "2"))

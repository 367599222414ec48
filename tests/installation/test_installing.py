"""The built package, with nothing but what it declares. INSTALL_FROM names another source, such as a git URL."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys

import pytest

from tests.harness import free_port
from tests.harness.agents_sdk import run_agent
from tests.harness.clients import AccountClient, Server, expect
from tests.harness.commands import ROOT, done, refused, run
from tests.harness.deployment import Deployment
from tests.harness.installing import Environment
from tests.harness.pages import visit
from tests.harness.upstream import UpstreamReply

pytestmark = pytest.mark.slow

IMPORT_EVERYTHING = """
import importlib, os, pkgutil, django
os.environ["DJANGO_SETTINGS_MODULE"] = "governance.settings"
django.setup()
for package in ("governance", "policies", "skills_app"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        # Two need LangChain, which only agents install, and one needs the extra for search by meaning.
        if not module.name.endswith(("client.graph_runs", "client.langchain", "search.sentence_model")):
            print(importlib.import_module(module.name).__name__)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("installed"))
    if source := os.environ.get("INSTALL_FROM"):
        environment.pip("install", source)
    else:
        built = tmp_path_factory.mktemp("built")
        done(run(sys.executable, "-m", "build", "--no-isolation", "--outdir", built, ROOT))
        # A constraint chooses among a package's versions, and installs nothing.
        environment.pip("install", "--constraint", ROOT / "requirements.txt", *built.glob("*.whl"))
    return environment


@pytest.fixture
def deployment(installed, tmp_path, postgres):
    with contextlib.closing(Deployment(tmp_path, postgres, program=installed.program)) as made:
        yield made


def start_with_an_agent(deployment):
    """Returns the `export` lines for an admin's shell, and the key of demo-agent."""
    if not deployment.postgres:
        banner = deployment.launch("up", "--demo", "--port", deployment.port).until_ready().output()
        return re.findall(r"export .*", banner), re.search(r"demo-agent +(\S+)", banner)[1]
    given = deployment.start().env | {"SKILLWARD_URL": deployment.url, "SKILLWARD_KEY": deployment.add_root()}
    given["PATH"] = f"{deployment.program[0].parent}:{os.defpath}"
    key = deployment.run("account", "demo-agent", "--role", "agent").stdout.strip()
    return [f"export {name}={shlex.quote(value)}" for name, value in given.items()], key


@pytest.mark.both_modes
def test_the_readmes_example_works_by_rest_and_from_the_agents_sdk(deployment, upstream, tmp_path):
    exports, key = start_with_an_agent(deployment)
    orders, agent = (
        upstream.route(UpstreamReply({"state": "已发货"}), name="orders"),
        AccountClient(deployment.url, "", key),
    )
    example = (ROOT / "README.md").read_text().partition("## Let an agent call your own API")[2]
    manifest, commands, curl = re.findall(
        r"(?s)```\w+\n(.*?)```", example.replace("https://api.example.com", upstream.origin)
    )
    (tmp_path / "orders.yaml").write_text(manifest)
    done(run("sh", "-ec", "\n".join([*exports, commands.replace("=...", "=orders-token")]), cwd=tmp_path))

    called = run("sh", "-ec", "\n".join([*exports, curl]), env={"AGENT_KEY": key})
    assert json.loads(called.stdout)["data"] == {"state": "已发货"}
    offered, (result,) = run_agent(agent, ("find_order", {"id": 8}))
    assert ("find_order" in offered, json.loads(result)) == (True, {"state": "已发货"})
    sent = [(heard.rest, heard.headers["Authorization"]) for heard in orders.heard]
    assert sent == [("/7", "Bearer orders-token"), ("/8", "Bearer orders-token")]
    assert "Traceback" not in deployment.logs()


@pytest.mark.scaled
def test_the_package_holds_the_pages_files_and_jobs(deployment):
    server = Server(deployment.start())
    server.grant("calculate")
    assert expect(server.agent.call("calculate", {"expression": "1 + 1"}), 200)["data"] == {"result": 2}
    assert server.agent.request("GET", "/skills?q=arithmetic").json()["skills"][0]["name"] == "calculate"
    server.until_chained()
    done(deployment.run("audit", "verify"))
    assert 'skill="calculate"' in server.admin.request("GET", "/metrics").text

    page = visit(server.admin, language="zh-CN")
    page.shows("我的待办")
    files = page.root.xpath("//link/@href | //script/@src")
    assert "/static/skillward/admin.css" in files
    assert [path for path in [*files, "/api/schema", "/api/docs"] if not page.fetch(path).ok] == []
    assert "Back to the admin" in server.admin.request("GET", "/no-such-page").text
    assert "Traceback" not in deployment.logs()


def test_every_module_of_the_package_can_be_imported(installed):
    # The module for Redis reads its URL when it is imported, but does not connect.
    env = {"SKILLWARD_SECRET_KEY": "k" * 40, "REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    assert "skills_app.metrics.spans" in installed.script(IMPORT_EVERYTHING, env=env)


def test_the_client_can_be_installed_and_removed_beside_the_server(installed):
    def files():
        return {path for path in installed.folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts}

    before = files()
    installed.pip("install", ROOT / "client")
    assert "skillward_client" not in installed.script("import skills_app.client as c, skills_app.errors; print(c)")
    installed.pip("uninstall", "--yes", "skillward-client")
    assert files() == before


@pytest.mark.skipif("INSTALL_FROM" in os.environ, reason="That install takes the newest versions.")
def test_the_dockerfiles_steps_install_the_same_packages(installed, tmp_path):
    (context := tmp_path / "src").mkdir()
    for name in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    image = Environment(tmp_path / "image")
    for step in re.findall(r"pip (install [^&\n]+)", (ROOT / "Dockerfile").read_text()):
        image.pip(*step.replace("/src", str(context)).split(), "--no-compile")
    assert image.packages() == installed.packages()


@contextlib.contextmanager
def without(environment, pattern):
    (site,) = environment.folder.glob("lib/*/site-packages")
    moved = {path: path.rename(environment.folder / path.name) for path in list(site.glob(pattern))}
    assert moved
    try:
        yield
    finally:
        for path, aside in moved.items():
            aside.rename(path)


@pytest.mark.scaled
def test_a_part_that_lacks_a_module_names_it_and_is_never_ready(installed, deployment, tmp_path):
    heartbeat, serve = tmp_path / "heartbeat", ["serve", "--port", deployment.port]
    for files, named in {
        # What Celery needs for its first message, what only a search imports, and what the command line imports.
        "packaging*": "not installed: packaging",
        "numpy*": "not installed: numpy",
        "click*": "module click",
        # These leave the package's record behind, so only importing the module shows that it is missing.
        "psycopg_pool": "module psycopg_pool",
        "redis": "module redis",
    }.items():
        with without(installed, files):
            for command in (serve, [*serve, "--workers", 2], ["worker"], ["scheduler"], ["up", "--port", 0]):
                ran = deployment.run(*command, env={"SKILLWARD_HEARTBEAT_PATH": str(heartbeat)}, timeout=60)
                assert (named in refused(ran), ran.stdout, heartbeat.exists()) == (True, "", False), (command, ran)

"""The database's disk is really full. When embedded, the log and the heartbeat file are on that disk too."""

import contextlib
import secrets
from datetime import UTC, datetime

import pytest

from tests.database.small_disk import SmallDisk, add_spare_log_files
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, Server, expect, id_of, manifest, writing
from tests.harness.commands import LAUNCHER, done, refused
from tests.harness.deployment import Deployment
from tests.harness.pages import Page
from tests.harness.services import Postgres
from tests.harness.tooling import call_tool
from tests.harness.upstream import Held, UpstreamReply

pytestmark = pytest.mark.slow
FULL = "disk is full"


@pytest.fixture
def disk():
    try:
        made = SmallDisk(200)
    except (PermissionError, FileNotFoundError):
        pytest.skip("It needs the right to mount a tmpfs.")
    with contextlib.closing(made):
        yield made


@contextlib.contextmanager
def serving_on(disk, mode, tmp_path):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(contextlib.closing(Postgres(disk.path))) if mode == "scaled" else None
        folder = tmp_path if postgres else disk.path
        settings = {"LEASE_SECONDS": 2, "SLOT_WAIT_SECONDS": 90, "HEARTBEAT_PATH": folder / "heartbeat"}
        deployment = stack.enter_context(contextlib.closing(Deployment(folder, postgres, program=LAUNCHER, **settings)))
        add_spare_log_files(deployment)
        yield Server(deployment.start())


def first_refusal(send):
    """The files have some room left inside, so the first few writes may still succeed."""
    return eventually(lambda: (response := send()).status_code >= 500 and [response])[0]


def readiness(server):
    return server.agent.request("GET", "/readyz")


@pytest.mark.parametrize("mode", ["embedded", "scaled"])
def test_a_full_disk_is_named_everywhere_and_loses_no_call(disk, upstream, tmp_path, mode):
    with serving_on(disk, mode, tmp_path) as server:
        server.allow(upstream.origin)
        agent, deployment, processes = server.agent, server.deployment, server.deployment.running()
        result = {"text": secrets.token_hex(3_000_000)}
        route = upstream.route(held := Held(UpstreamReply(result)), UpstreamReply())
        name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
        other, owner, sign_in = server.publish(), server.owner, Page(server.url).goto("/")
        accepted = [agent.call_async(name) for _ in range(2)]
        eventually(lambda: route.heard)

        disk.fill()
        held.release()
        at_once = {"Prefer": "respond-async"}
        reply = first_refusal(lambda: agent.call(other, {"text": secrets.token_hex(200_000)}, headers=at_once))
        assert FULL in expect(reply, 503, "UNAVAILABLE")["error_message"]
        assert FULL in expect(agent.call(name, key="during"), 503, "UNAVAILABLE")["error_message"]
        assert FULL in str(call_tool(agent, name))
        assert FULL in expect(readiness(server), 503)["causes"]["disk"]

        def register():
            return server.admin.api("POST", "/skills", manifest(description=secrets.token_hex(400)))

        assert FULL in expect(first_refusal(register), 503, "UNAVAILABLE")["error_message"]

        def fail_to_sign_in():
            given = dict(sign_in.one("#main form").form_values()) | {"username": unique(owner.name), "password": "no"}
            return sign_in.http.post(sign_in.url, given, headers={"User-Agent": secrets.token_hex(120)})

        page = first_refusal(fail_to_sign_in)
        assert (page.status_code, FULL in page.text, "<h1>" in page.text) == (503, True, True)
        expect(agent.request("GET", f"/calls/{accepted[0]}"), 202)
        heartbeat, since = deployment.folder / "heartbeat", datetime.now(UTC).timestamp()
        eventually(lambda: heartbeat.stat().st_mtime > since + 3)  # By then a lease that is not renewed has run out.

        disk.free()
        eventually(lambda: readiness(server).ok)
        assert expect(agent.collect(accepted[0]), 200)["data"] == result
        expect(agent.collect(accepted[1]), 200)
        accepted.append(id_of(expect(agent.call(name, key="during"), 200)))
        assert sorted(heard.headers["Idempotency-Key"] for heard in route.heard) == accepted
        assert deployment.running() == processes
        server.until_chained()
        done(deployment.run("audit", "verify"))
        assert "Traceback" not in deployment.logs()


def test_a_server_that_is_started_on_a_full_disk_says_so(disk, tmp_path):
    with contextlib.closing(Deployment(tmp_path, program=LAUNCHER, HOME=disk.path / "home")) as deployment:
        deployment.migrate()
        disk.fill()
        assert FULL in refused(deployment.run("up", "--port", deployment.port))
        disk.free()
        server = Server(deployment.start())
        name = server.publish()
        disk.fill()
        deployment.kill_and_restart("up")
        assert FULL in expect(server.agent.call(name), 503, "UNAVAILABLE")["error_message"]
        disk.free()
        eventually(lambda: server.agent.call(name).ok)

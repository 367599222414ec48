import json
import re
import shlex
import signal
import socket

import pytest

from tests.harness import eventually
from tests.harness.clients import AccountClient
from tests.harness.commands import SKILLWARD, run
from tests.harness.upstream import UpstreamReply

OWN_SKILL = """\
name: my_orders
version: 1.0.0
description: Looks up an order.
input_schema: {{type: object, required: [id], properties: {{id: {{type: integer, description: The order's number.}}}}}}
execution:
  method: http_get
  endpoint: {url}/{{id}}
  auth: {{type: bearer_token, token_source: "env:ORDERS_TOKEN"}}
  side_effects: [reads_external_api]
"""


def start_demo(deployment):
    return deployment.launch("up", "--demo", "--port", deployment.port).until_ready()


def paste(banner, command, cwd):
    """Runs a command in a new shell, after the banner's export lines."""
    script = "\n".join([*re.findall(r"export .*", banner), command])
    return run("sh", "-c", script, cwd=cwd)


@pytest.mark.slow
def test_the_demos_curl_line_works_and_a_second_start_keeps_the_data(embedded, tmp_path):
    first = start_demo(embedded)
    banner = first.output()
    curl, key = re.search(r"curl .*", banner)[0], re.search(r"SKILLWARD_KEY=(\S+)", banner)[1]
    reply = json.loads(paste(banner, curl, tmp_path).stdout)
    assert reply["data"]["aqi"] == 21
    eventually(lambda: first.output() != banner)
    assert first.stop() == 0
    logged = json.loads(first.output().removeprefix(banner))
    assert logged["call_id"] == reply["execution_metadata"]["call_id"]

    assert start_demo(embedded).output() == banner
    assert (
        AccountClient(embedded.url, "", key).get(f"/calls/{reply['execution_metadata']['call_id']}")["status_code"]
        == 200
    )
    assert json.loads(paste(banner, curl, tmp_path).stdout)["status_code"] == 200
    files = list(embedded.home.iterdir())
    assert {path.stat().st_mode & 0o077 for path in (embedded.home, *files)} == {0}
    assert not [path for path in files if key.encode() in path.read_bytes()]


@pytest.mark.slow
def test_the_demo_has_a_pending_review_a_ramp_fed_by_calls_and_shadows_that_catch_a_wrong_price(embedded):
    admin = AccountClient(embedded.url, "", re.search(r"SKILLWARD_KEY=(\S+)", start_demo(embedded).output())[1])
    assert admin.get("/skills/send_email/versions/2.0.0")["status"] == "dev"
    assert admin.get("/events", action="review.requested", target="send_email@2.0.0")["results"]
    assert admin.get("/skills/track_parcel/rollout")["ramp"]["steps"] == [0.2, 0.5, 1]
    eventually(lambda: all(version["calls"] for version in admin.get("/skills/track_parcel/rollout")["versions"]))
    paths = eventually(lambda: admin.get("/skills/quote_shipping/rollout")["shadow"]["paths"])
    assert "price" in [each["path"] for each in paths]


@pytest.mark.slow
def test_each_step_to_calling_ones_own_api_names_the_next(embedded, upstream, tmp_path):
    banner, route = start_demo(embedded).output(), upstream.route(UpstreamReply({"state": "已发货"}))
    (tmp_path / "orders.yaml").write_text(OWN_SKILL.format(url=route.url))

    def step(command):
        done = paste(banner, command, tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    def named_in(done):
        return re.findall(r"skillward [a-z]+ .*", done.stderr)[-1]

    allowed = step(f"skillward allow {upstream.origin} --env ORDERS_TOKEN")
    assert f"ORDERS_TOKEN=VALUE to {embedded.home / 'env'}" in allowed.stderr
    embedded.set_variables(ORDERS_TOKEN="orders-token")
    registered = step(named_in(allowed).replace("PATH", "orders.yaml"))
    assert named_in(registered).startswith("skillward release my_orders@1.0.0 --force --reason")
    released = step(named_in(registered))
    granted = step(named_in(released).replace("ACCOUNT", "demo-agent"))
    agent_key = re.search(r"demo-agent +(\S+)", banner)[1]
    called = step(f"SKILLWARD_KEY={agent_key} {named_in(granted)}")
    assert json.loads(called.stdout)["data"] == {"state": "已发货"}
    assert route.heard[-1].headers["Authorization"] == "Bearer orders-token"


@pytest.mark.slow
def test_up_refuses_a_port_or_a_home_that_is_in_use(embedded, tmp_path):
    embedded.start()
    same_port = run(*SKILLWARD, "up", "--port", embedded.port, cwd=tmp_path)
    assert (same_port.returncode, "already in use" in same_port.stderr) == (1, True)
    same_home = embedded.run("up", "--port", 0)
    assert (same_home.returncode, "Another server" in same_home.stderr) == (1, True)


@pytest.mark.slow
def test_only_up_and_migrate_create_a_home_and_its_key_must_stay_the_same(embedded):
    refused = embedded.run("account", "a", "--role", "admin")
    assert (refused.returncode, "skillward up" in refused.stderr, embedded.home.exists()) == (1, True, False)
    assert embedded.run("migrate").returncode == 0
    assert re.fullmatch(r"sw_\w+\n", embedded.run("account", "a", "--role", "admin").stdout)
    other_key = embedded.run("up", "--port", 0, env={"SKILLWARD_SECRET_KEY": "k" * 40})
    assert (other_key.returncode, "not the one" in other_key.stderr) == (1, True)


@pytest.mark.parametrize(
    ("command", "env", "words"),
    [
        ("worker", {}, "REDIS_URL"),
        ("migrate", {"DATABASE_URL": "postgresql://127.0.0.1/x"}, "SKILLWARD_SECRET_KEY"),
        ("migrate", {"DATABASE_URL": "mysql://127.0.0.1/x"}, "DATABASE_URL"),
        ("migrate", {"SKILLWARD_INLINE_READS": "maybe"}, "SKILLWARD_INLINE_READS"),
        ("migrate", {"SKILLWARD_MAX_NESTING": "-1"}, "SKILLWARD_MAX_NESTING"),
        ("migrate", {"SKILLWARD_TIME_ZONE": "Beijing"}, "Beijing"),
        ("up --port 0", {"SKILLWARD_HEARTBEAT_PATH": "/dev/null/beat"}, "SKILLWARD_HEARTBEAT_PATH"),
        ("grant a b", {}, "SKILLWARD_KEY"),
        ("grant a b", {"SKILLWARD_KEY": "k", "SKILLWARD_URL": "localhost"}, "SKILLWARD_URL"),
    ],
)
@pytest.mark.slow
def test_a_wrong_setting_is_named_without_a_traceback(embedded, command, env, words):
    refused = embedded.run(*shlex.split(command), env=env)
    assert (refused.returncode, refused.stderr[:6]) == (1, "Error:"), refused.stderr
    assert words in refused.stderr


def test_a_failed_call_prints_its_reply_and_exits_with_1(server):
    failed = server.cli(server.agent, "call", server.publish(input_schema={"required": ["city"]}), "{}")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["code"]) == (1, "VALIDATION_FAILED")
    assert "Next: Add city" in failed.stderr


@pytest.mark.scaled
def test_web_processes_end_with_their_parent(own_server):
    deployment = own_server(web_workers=2).deployment
    deployment.running("serve")[0].popen.send_signal(signal.SIGKILL)

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", deployment.port))

    eventually(refuses)

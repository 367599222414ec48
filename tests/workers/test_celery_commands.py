"""Celery's own commands and tools, against workers that were started with `celery -A governance worker`."""

import json
import os
import signal

import pytest
import requests

from tests.harness import eventually, free_port
from tests.harness.clients import LONG_TIMEOUT, expect, reading, writing
from tests.harness.commands import CELERY, SKILLWARD, done, run, stdout_of
from tests.harness.upstream import Held, UpstreamReply

PAYLOAD = "only-in-the-database"


def replies(deployment, *command):
    """Returns what each worker answers to a command of `inspect` or `control`."""
    return json.loads(stdout_of(deployment.celery(command[0], "--json", "--timeout", 2, *command[1:])))


def test_without_redis_a_worker_says_what_to_set(tmp_path):
    ran = run(*CELERY, "worker", env={"SKILLWARD_HOME": str(tmp_path)})
    assert ran.returncode == 1
    assert ran.stderr.startswith("Error: Separate processes need REDIS_URL")


@pytest.mark.scaled
def test_inspect_and_flower_show_the_workers_and_a_running_call_but_no_payload(own_server, upstream):
    server, held, port = own_server(), Held(UpstreamReply({"answer": PAYLOAD})), free_port()
    deployment, route = server.deployment, upstream.route(held)
    deployment.launch("worker", program=SKILLWARD).until_ready()
    monitor = {"FLOWER_UNAUTHENTICATED_API": "true"}
    deployment.launch("flower", "--address=127.0.0.1", f"--port={port}", program=CELERY, env=monitor)
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))

    def flower(path):
        try:
            return requests.get(f"http://127.0.0.1:{port}/api/{path}", timeout=30).json()
        except requests.ConnectionError:
            return {}

    names = set(replies(deployment, "inspect", "ping"))
    assert len(names) == 2
    eventually(lambda: set(flower("workers?refresh=1")) == names)
    # Flower turns the workers' events on by remote control, a moment after it has started.
    eventually(lambda: {task["worker"] for task in flower("tasks").values()} == names)

    call_id = server.agent.call_async(name, {"text": PAYLOAD})
    eventually(lambda: route.heard)
    active = replies(deployment, "inspect", "active")
    (task,) = (task for tasks in active.values() for task in tasks if task["name"] == "skillward.execute")
    assert task["args"][0][0][:3] == [call_id, name, "1.0.0"]
    shown = eventually(lambda: flower("tasks?taskname=skillward.execute&state=STARTED"))[task["id"]]
    assert (shown["args"], shown["worker"]) == (f"{call_id} {name}@1.0.0", task["hostname"])

    held.release()
    expect(server.agent.collect(call_id), 200)
    ended = eventually(lambda: flower("tasks?taskname=skillward.execute&state=SUCCESS"))
    assert list(ended) == [task["id"]]
    assert PAYLOAD not in json.dumps([active, flower("tasks")]) + deployment.logs()


@pytest.mark.scaled
def test_a_full_worker_leaves_calls_to_an_idle_one_and_remote_control_gives_it_more_room(own_server, upstream):
    server, held = own_server(WORKER_CONCURRENCY=2, LEASE_SECONDS=600), Held()
    deployment, route = server.deployment, upstream.route(held)
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    calls = [server.agent.call_async(name, {"number": number}) for number in range(8)]
    eventually(lambda: route.heard)
    assert [each.json["number"] for each in route.heard] == [0]

    # One skill may use half of a worker's concurrency.
    deployment.launch("worker", "--concurrency", 6).until_ready()
    eventually(lambda: len(route.heard) == 4)
    assert {each.json["number"] for each in route.heard} == {0, 1, 2, 3}
    active = replies(deployment, "inspect", "active").values()
    assert sorted(sum(task["name"] == "skillward.execute" for task in tasks) for tasks in active) == [1, 3]

    done(deployment.celery("control", "--timeout", 2, "pool_grow", 2))
    eventually(lambda: len(route.heard) == 6)
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 8
    assert len(route.heard) == 8


@pytest.mark.scaled
def test_calls_made_while_a_worker_stops_go_to_another(own_server, upstream):
    """No message can be sent again within so long a lease, and the stopping worker cannot exit."""
    server, held = own_server(LEASE_SECONDS=600, DRAIN_SECONDS=600), Held()
    route, quick = upstream.route(held), server.publish(execution=reading(upstream.route().url))
    running = server.agent.call_async(server.publish(execution=writing(route.url, **LONG_TIMEOUT)))
    eventually(lambda: route.heard)
    (leaving,) = server.deployment.running("worker")
    server.deployment.launch("worker").until_ready()
    leaving.signal(signal.SIGTERM)
    calls = [server.agent.call_async(quick) for _ in range(40)]
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 40
    assert leaving.popen.poll() is None
    held.release()
    expect(server.agent.collect(running), 200)
    assert leaving.popen.wait(60) == 0


@pytest.mark.scaled
def test_a_worker_runs_the_jobs_when_the_scheduler_stops_and_can_be_the_scheduler_itself(own_server, upstream):
    server = own_server(APPROVAL_SECONDS=1)
    deployment, name = server.deployment, server.publish()
    server.rule(name, "require_approval")
    assert deployment.running("scheduler")[0].stop() == 0
    assert deployment.sql("SELECT stopped FROM skills_app_process WHERE is_scheduler") == [(True,)]
    expect(server.agent.collect(server.agent.call_async(name)), 403, "APPROVAL_DENIED")

    def last_tick():
        return deployment.sql("SELECT max(ticked_at) FROM skills_app_process")

    silent_since = last_tick()
    both = deployment.launch("worker", "--beat", "--autoscale", "7,1").until_ready()
    eventually(lambda: last_tick() != silent_since)
    assert deployment.sql("SELECT concurrency FROM skills_app_process WHERE is_worker AND is_scheduler") == [(7,)]
    assert both.stop() == 0

    unwritable = {"SKILLWARD_HEARTBEAT_PATH": "/dev/null/beat"}
    for command, cause in {
        "worker --pool solo": "Leave out --pool",
        "worker -Q calls,Plant": "No destination can have the queue 'Plant'",
        "worker -X calls,jobs": "would serve no queue",
        "worker --logfile /dev/null/log": "The log cannot be written",
        "worker": "SKILLWARD_HEARTBEAT_PATH",
        "beat": "SKILLWARD_HEARTBEAT_PATH",
    }.items():
        refused = run(*CELERY, *command.split(), env=deployment.env | unwritable)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr


@pytest.mark.scaled
def test_a_detached_worker_serves_this_installation_or_says_in_its_log_why_not(own_server, tmp_path):
    deployment, log, pid = own_server().deployment, tmp_path / "far.log", tmp_path / "pid"
    detach = "worker", "--detach", "-n", "far@test", "--logfile", tmp_path / "%n.log", "--pidfile", pid
    done(deployment.run(*detach, env={"SKILLWARD_SECRET_KEY": "short"}))
    eventually(lambda: log.exists() and "Error: SKILLWARD_SECRET_KEY must be set" in log.read_text())
    done(deployment.run(*detach))
    try:
        eventually(lambda: deployment.sql("SELECT 1 FROM skills_app_process WHERE name = 'far@test'"))
    finally:
        os.kill(int(eventually(lambda: pid.exists() and pid.read_text())), signal.SIGTERM)
    eventually(lambda: not pid.exists())

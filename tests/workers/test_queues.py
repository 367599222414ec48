"""Only workers that serve a destination's queue, and that have its variables, run its skills."""

import signal
import sys
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, manifest, reading, writing
from tests.harness.commands import done
from tests.harness.upstream import Held, Upstream, UpstreamReply
from tests.harness.workflows import flow, step

TOKEN = {"auth": {"type": "bearer_token", "token_source": "env:PLANT_TOKEN"}}


def stop_for_good(deployment, worker):
    """The other workers would otherwise wait some seconds for it to start again."""
    assert worker.stop() == 0
    deployment.sql("DELETE FROM skills_app_process WHERE stopped")


@pytest.fixture(scope="module")
def plant():
    """An upstream whose destination has the queue `plant`. The token in a request shows which worker sent it."""
    with Upstream() as started:
        yield started


@pytest.fixture(scope="module")
def server(servers, postgres, plant):
    """The default worker has a wrong token, the worker for `plant` has the right one, and the web process has none."""
    with servers.serving(postgres, LEASE_SECONDS=600, INLINE_READS="true") as started:
        deployment = started.deployment
        started.admin.do("POST", "/destinations", {"origin": plant.origin, "env": ["PLANT_TOKEN"], "queue": "plant"})
        stop_for_good(deployment, deployment.running("worker")[0])
        workers = [
            deployment.launch("worker", env={"PLANT_TOKEN": "from-the-default-worker"}),
            deployment.launch("worker", "-Q", "plant", env={"PLANT_TOKEN": "from-the-plant"}),
        ]
        for worker in workers:
            worker.until_ready()
        yield started
        assert "Traceback" not in deployment.logs()


def senders(route):
    return {each.headers["Authorization"].removeprefix("Bearer ") for each in route.heard}


@pytest.mark.scaled
def test_only_the_queues_workers_run_its_calls_and_probes(server, plant):
    route = plant.route()
    name = server.publish(execution=reading(route.url, **TOKEN))
    assert server.agent.at_once(10, lambda agent: agent.call(name).status_code) == [200] * 10
    assert senders(route) == {"from-the-plant"}

    health = plant.route()
    draft = server.author.do(
        "POST", "/skills", manifest(execution=reading(route.url, health_check=health.url, **TOKEN))
    )
    server.admin.do("POST", f"/skills/{draft['name']}/versions/1.0.0/checks")
    assert len(health.heard) == 1

    route = plant.route(*[UpstreamReply(status=500)] * 2, UpstreamReply())
    breaker = {"circuit_breaker": {"consecutive": 2, "probe_every": "1s"}}
    name = server.publish(execution=reading(route.url, **TOKEN, **breaker), examples=[{"query": "?", "input": {}}])
    assert [server.agent.call(name).status_code for _ in range(2)] == [502] * 2
    eventually(lambda: len(route.heard) == 3 and server.breaker(name)["state"] == "closed")
    assert senders(route) == {"from-the-plant"}


@pytest.mark.scaled
def test_the_queues_worker_lists_an_mcp_servers_tools(server):
    origin, command = "stdio:time", Path(sys.executable).with_name("mcp-server-time")
    done(server.deployment.run("allow", origin, "--command", command, "--queue", "nobody"))
    refused = expect(server.admin.api("POST", "/imports", {"kind": "mcp", "url": origin}), 503)
    assert "No worker serves the queue nobody" in refused["error_message"]
    done(server.deployment.run("allow", origin, "--queue", "plant"))
    imported = server.admin.do("POST", "/imports", {"kind": "mcp", "url": origin})["imported"]
    assert {each["name"] for each in imported} == {"get_current_time", "convert_time"}


@pytest.mark.scaled
def test_a_workflow_goes_to_the_queue_of_each_step(server, plant, upstream):
    inside, outside = plant.route(UpstreamReply({"part": "P-7"})), upstream.route()
    look = server.publish(execution=reading(inside.url, **TOKEN))
    order = server.publish(execution=writing(inside.url, max_concurrency=1, **TOKEN))
    tell = server.publish(execution=writing(outside.url))
    nested = server.publish(execution=flow(step(tell, "before"), step(order, "order")))
    steps = step(look, "a"), step(look, "b"), step(nested, "nested"), step(tell, "after", part="{{ $.a.part }}")
    reply = expect(server.agent.call(server.publish(execution=flow(*steps))), 200)
    assert (len(inside.heard), senders(inside)) == (3, {"from-the-plant"})
    assert [each.json for each in outside.heard] == [{}, {"part": "P-7"}]
    # It changes workers four times, which does not count as losing any.
    assert [stage["step"] for stage in reply["execution_metadata"]["audit_trail"]].count("hand_over") == 4


@pytest.mark.scaled
def test_a_workflow_that_was_handed_over_and_had_no_effect_is_refunded(server, plant):
    order = server.publish(execution=writing(plant.route(UpstreamReply(status=400), UpstreamReply()).url, **TOKEN))
    name = server.publish(execution=flow(step(order, "order")))
    server.budget(name, 10)
    assert [server.agent.call(name, {"price": 10}, user="ann").status_code for _ in range(3)] == [400, 200, 429]


@pytest.mark.scaled
def test_a_fallback_on_another_queue_is_not_run_in_the_wrong_network(server, plant, upstream):
    spare_route = plant.route()
    spare = {"skill": server.publish(execution=reading(spare_route.url, **TOKEN))}
    name = server.publish(execution=reading(upstream.route(UpstreamReply(status=500)).url, fallback_strategy=spare))
    (detail,) = expect(server.agent.call(name), 502, "UPSTREAM_ERROR")["error"]["details"][-1:]
    assert "NOT_CONFIGURED" in detail["message"]
    assert spare_route.heard == []

    both = server.deployment.launch("worker", "-Q", "calls,plant", env={"PLANT_TOKEN": "from-both"}).until_ready()
    assert [server.agent.call(name).status_code for _ in range(6)] == [200] * 6
    assert senders(spare_route) == {"from-both"}
    stop_for_good(server.deployment, both)


@pytest.mark.scaled
def test_a_queue_that_no_worker_serves_is_a_clear_error_before_anything_runs(server, upstream):
    with Upstream() as remote:
        server.admin.do("POST", "/destinations", {"origin": remote.origin, "queue": "remote"})
        name, first = server.publish(execution=writing(remote.route().url)), upstream.route()
        workflow = server.publish(
            execution=flow(step(server.publish(execution=writing(first.url)), "a"), step(name, "b"))
        )
        for refused in (name, workflow):
            reply = expect(server.agent.call(refused, key=refused), 503, "UNAVAILABLE")
            assert reply["error_message"] == f"No worker serves the queue remote, which runs {name}."
            assert "celery -A governance worker -Q remote" in reply["suggestion"]
        assert first.heard == []

        (worker,) = server.deployment.sql("""SELECT name FROM skills_app_process WHERE queues = '["plant"]'""")[0]
        done(server.deployment.celery("control", "--destination", worker, "add_consumer", "remote"))
        eventually(lambda: server.agent.call(workflow, key=workflow).status_code == 200)


@pytest.mark.scaled
def test_a_worker_that_lacks_a_variable_leaves_the_calls_to_one_that_has_it(server):
    with Upstream() as shop:
        server.admin.do("POST", "/destinations", {"origin": shop.origin, "env": ["SHOP_URL", "SHOP_TOKEN"]})
        route, auth = shop.route(), {"type": "bearer_token", "token_source": "env:SHOP_TOKEN"}
        name = server.publish(execution=writing(f"${{SHOP_URL}}{route.path}", auth=auth))
        ((lacking,),) = server.deployment.sql("SELECT name FROM skills_app_process WHERE queues ? 'jobs'")
        assert lacking in expect(server.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]
        eventually(lambda: lacking in str(server.owner.get("/workers")["problems"]))
        first = shop.route()
        workflow = server.publish(
            execution=flow(step(server.publish(execution=writing(first.url)), "a"), step(name, "b"))
        )
        assert lacking in expect(server.agent.call(workflow), 500, "NOT_CONFIGURED")["error_message"]
        assert first.heard == []

        server.deployment.launch("worker", env={"SHOP_URL": shop.origin, "SHOP_TOKEN": "secret"}).until_ready()
        assert [server.agent.call(name).status_code for _ in range(20)] == [200] * 20
        assert len(route.heard) == 20


@pytest.mark.both_modes
@pytest.mark.slow
def test_on_sigterm_a_workflow_ends_its_step_and_another_worker_goes_on(own_server, upstream):
    server, held = own_server(LEASE_SECONDS=3), Held()
    deployment, route = server.deployment, upstream.route(UpstreamReply(), held, UpstreamReply())
    write = server.publish(execution=writing(route.url, **LONG_TIMEOUT))
    nested = server.publish(execution=flow(*(step(write, f"s{n}", number=n) for n in (2, 3))))
    name = server.publish(execution=flow(step(write, "a", number=1), step(nested, "b"), step(write, "c", number=4)))
    call_id = server.agent.call_async(name)
    eventually(lambda: len(route.heard) == 2)

    (leaving,) = deployment.running("up", "worker")
    leaving.signal(signal.SIGTERM)
    eventually(lambda: deployment.sql("SELECT 1 FROM skills_app_process WHERE stopping"))
    held.release()
    assert leaving.popen.wait(60) == 0
    assert len(route.heard) == 2

    deployment.launch_like(leaving).until_ready()
    assert id_of(expect(server.agent.collect(call_id), 200)) == call_id
    assert [each.json["number"] for each in route.heard] == [1, 2, 3, 4]


def test_the_one_process_of_the_embedded_mode_runs_every_queue(shared_server):
    with Upstream() as remote:
        shared_server.admin.do("POST", "/destinations", {"origin": remote.origin, "queue": "remote"})
        expect(shared_server.agent.call(shared_server.publish(execution=reading(remote.route().url))), 200)

"""A destination's queue, and what the Workers page, its API and its metrics say of processes and queues."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, reading
from tests.harness.commands import done
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.showcase import MARKUP
from tests.harness.upstream import Held, Upstream
from tests.harness.workflows import flow, step

ONE_PROCESS = "Without Redis, the one process runs every queue."


def gauges(server, name):
    """By the values of their labels, apart from the pid."""
    families = text_string_to_metric_families(server.admin.request("GET", "/metrics").text)
    found = next(family.samples for family in families if family.name == f"skillward_{name}")
    return {" ".join(value for label, value in each.labels.items() if label != "pid"): each.value for each in found}


def problems(server):
    return {problem["code"]: problem["message"] for problem in server.owner.get("/workers")["problems"]}


def add_worker_row(server, name, silent_for=-600, **columns):
    """Adds a row that no process writes to. It stays alive by default, since it was last seen in the future."""
    seen_at = datetime.now(UTC) - timedelta(seconds=silent_for)
    row = {"id": uuid4().hex, "name": name, "pid": 1, "release": "0.0.1", "started_at": seen_at, "seen_at": seen_at}
    row |= {"is_web": False, "is_worker": True, "is_scheduler": False, "stopping": False, "stopped": False}
    row |= {"queues": [], "variables": {}, "concurrency": 10, "running": 3, "skew_seconds": 0} | columns
    values = [json.dumps(value) if isinstance(value, list | dict) else value for value in row.values()]
    blanks = ", ".join(["%s"] * len(row))
    server.deployment.sql(f"INSERT INTO skills_app_process ({', '.join(row)}) VALUES ({blanks})", *values)


def bearer(url, variable, **execution):
    return reading(url, auth={"type": "bearer_token", "token_source": f"env:{variable}"}, **execution)


def test_a_queue_is_set_kept_and_cleared_and_each_change_is_audited(server):
    origin = f"https://{unique('erp').replace('_', '-')}.example"
    said = done(server.deployment.run("allow", origin, "--queue", "internal"))
    assert f"Its queue is internal.\nNote: {ONE_PROCESS}" in said
    assert "Its queue is internal." in done(server.deployment.run("allow", origin))

    page = visit(server.security)
    page.open_in("policies/destination", origin)
    page.press("Edit")
    page.shows(ONE_PROCESS)
    page.fill(queue="dmz")
    page.press("Save")
    page.shows(f"The queue of {origin} is dmz.")
    assert list(gauges(server, "queue_length")) == ["calls"]

    assert server.security.do("POST", "/destinations", {"origin": origin, "queue": "calls"})["queue"] == ""
    events = server.security.get("/events", target=origin)["results"]
    assert [event["after"].get("queue") for event in events] == [None, "dmz", "internal"]


def test_a_queue_needs_a_valid_name_of_its_own(server):
    for name in ("jobs", "celery", "celeryev", "unacked", "change", "Internal", "a,b", "a:b", "-a", "a" * 65, "内网"):
        refused = server.security.api("POST", "/destinations", {"origin": "https://refused.example", "queue": name})
        assert expect(refused, 400, "VALIDATION_FAILED")["error"]["details"][0]["path"] == "/queue"
    assert "refused.example" not in str(server.security.get("/destinations", limit=1000))


@pytest.mark.slow
def test_each_process_is_shown_with_its_state_and_what_is_wrong_with_it(own_server, upstream):
    server = own_server()
    server.allow(upstream.origin, USED="a-secret-value", UNUSED="another")
    server.publish(execution=bearer(upstream.route().url, "USED"))
    (own,) = eventually(lambda: server.owner.get("/workers")["processes"])
    assert (own["roles"], own["state"], problems(server)) == (["web", "worker", "scheduler"], "running", {})

    unset = {"USED": False, "UNUSED": False}
    add_worker_row(server, MARKUP, queues=["calls"], variables=unset, skew_seconds=-120)
    add_worker_row(server, "other", queues=["other"], variables=unset)
    add_worker_row(server, "leaving", queues=["calls"], stopping=True)
    add_worker_row(server, "silent", 20, queues=["calls", "gone"], variables=unset, skew_seconds=60)
    add_worker_row(server, "ended", 1, queues=["calls"], stopping=True, stopped=True)
    found = {
        each["name"]: (each["state"], each["missing_variables"]) for each in server.owner.get("/workers")["processes"]
    }
    assert found == {
        own["name"]: ("running", []),
        MARKUP: ("running", ["USED"]),
        "other": ("running", []),
        "leaving": ("stopping", []),
        "silent": ("lost", []),
        "ended": ("stopped", []),
    }
    lacks = f"Variables are not set on {MARKUP}: USED."
    assert problems(server) == {
        "missing_variables": lacks,
        "clock_skew": f"The clock of {MARKUP} differs from the database's.",
        "mixed_releases": f"The processes run different releases: 0.0.1, {own['release']}.",
    }
    assert gauges(server, "queue_workers") == {"calls": 2, "other": 1}
    assert gauges(server, "worker_missing_variable") == {f"{MARKUP} USED": 1}
    assert gauges(server, "worker_running_calls") == {own["name"]: 0, MARKUP: 3, "other": 3, "leaving": 3}

    page = visit(server.author)
    page.shows(lacks)
    page.press("See the workers")
    page.shows(lacks, "3 / 10", "-120.0 s", "lost")
    assert (page.all("img[src=x]"), "a-secret-value" in page.text()) == ([], False)


@pytest.mark.scaled
def test_a_queue_is_judged_by_its_own_workers(own_server, upstream):
    server = own_server()
    deployment = server.deployment

    def findings(version):
        wanted = ("unserved_queue", "not_configured")
        return [(each["severity"], each["message"]) for each in version.read()["findings"] if each["code"] in wanted]

    def start_worker(name, **env):
        return deployment.launch("worker", "-Q", "internal", "-n", f"{name}@test", env=env).until_ready()

    def alerts():
        return len(deployment.sql("SELECT 1 FROM skills_app_alert WHERE kind = 'queue'"))

    def age_outage(columns):
        eventually(lambda: deployment.sql("SELECT 1 FROM skills_app_queueoutage"))
        changes = ", ".join(f"{column} = {column} - interval '1 hour'" for column in columns)
        deployment.sql(f"UPDATE skills_app_queueoutage SET {changes}")

    with Upstream() as erp:
        route, given = (
            erp.route(held := Held()),
            {"origin": erp.origin, "env": ["ERP_URL", "ERP_TOKEN"], "queue": "internal"},
        )
        unserved = "No worker serves the queue internal."
        (warning,) = [
            each
            for each in server.security.do("POST", "/destinations?preview=true", given)["consequences"]
            if each["kind"] == "warning"
        ]
        assert f"{unserved} Start one: celery -A governance worker -Q internal" in warning["message"]
        server.security.do("POST", "/destinations", given)
        # The web process has neither variable, so it does not even know the origin.
        execution = bearer("${ERP_URL}", "ERP_TOKEN", max_concurrency=1, **LONG_TIMEOUT)
        version = draft(server, route.url, execution=execution)
        assert findings(version) == [("blocker", unserved)]
        assert gauges(server, "queue_workers") == {"calls": 1, "internal": 0}
        visit(server.owner).shows(unserved)

        # A pause between two checks, as when the database was down, is not counted.
        age_outage(["since", "checked_at"])
        eventually(
            lambda: deployment.sql(
                "SELECT 1 FROM skills_app_queueoutage WHERE checked_at > now() - interval '1 minute'"
            )
        )
        assert alerts() == 0
        age_outage(["since"])
        eventually(alerts)

        start_worker("bare", ERP_URL=route.url)
        lacks = "Variables are not set on bare@test: ERP_TOKEN."
        eventually(lambda: findings(version) == [("blocker", lacks)])
        equipped = start_worker("equipped", ERP_URL=route.url, ERP_TOKEN="a-token")
        eventually(lambda: findings(version) == [("advice", lacks)])
        eventually(lambda: not deployment.sql("SELECT 1 FROM skills_app_queueoutage"))
        assert alerts() == 1

        server.force(version.name)
        server.grant(version.name)
        assert problems(server) == {"missing_variables": lacks}
        page = visit(server.security)
        page.open_in("policies/destination", erp.origin)
        page.shows("ERP_TOKEN not set on bare@test", version.name)

        url = upstream.route().url
        parent = draft(server, url, execution=reading(url, fallback_strategy={"skill": version.name}))
        apart = f"It runs {version} in its own worker, and no worker serves both calls and internal."
        assert findings(parent) == [("advice", apart)]

        workflow = server.publish(execution=flow(step(version.name)))
        calls = [server.agent.call_async(version.name) for _ in range(2)]
        eventually(lambda: route.heard)
        # Otherwise the worker would claim the workflow's step at once, and it would count as running.
        equipped.freeze()
        calls.append(server.agent.call_async(workflow))
        eventually(lambda: gauges(server, "queue_length") == {"calls": 0, "internal": 2})
        assert gauges(server, "queue_oldest_seconds")["internal"] > 0
        equipped.resume()
        held.release()
        assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 3

    astray = start_worker("astray", REDIS_URL=deployment.redis.url.replace("/0", "/5"))
    eventually(lambda: "The Redis database of astray@test is not that of web-" in problems(server).get("redis", ""))
    astray.stop()

    deployment.running("scheduler")[0].stop()
    eventually(lambda: "no_ticks" in problems(server))
    visit(server.owner).shows("workers are running the scheduled jobs. Start one: celery -A governance beat")
    deployment.redis.stop()
    eventually(lambda: "Redis cannot be used by" in problems(server).get("redis", ""))
    assert "no_ticks" not in problems(server)

"""No query of a call, or of a frequent job, reads more as calls pile up. A real server's queries are checked."""

import contextlib
import json
import re
import sqlite3

import psycopg
import pytest

from tests.database.past_calls import add_past_calls
from tests.harness import eventually
from tests.harness.clients import DRY_RUN, expect, id_of, reading, writing
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step
from tests.runners.test_python_runner import list_toys, python
from tests.shadows.pairs import Pair

EACH_KIND = 3000
# Reading one kind of past call takes at least 3,000 rows, or 9,000 of SQLite's instructions.
MAX_ROWS, MAX_INSTRUCTIONS = 600, 6000
# These would find all the calls of one agent or one user.
WRONG_INDEXES = "call_by_agent|call_by_user"
# A dry run's estimate searches its skill's latest 1,000 calls. PostgreSQL sorts them all until it has statistics.
ESTIMATE = "LIMIT 1000)"


def distinct_statements(log):
    """Of the statements that differ only in numbers and long values, such as ids and times, keeps the last."""
    made = (each for line in log.read_text().splitlines() for each in json.loads(line).split(";\n"))
    last = {re.sub(r"('[^']{0,18}')|'[^']*'|\d+", r"\1", statement): statement for statement in made}
    return [each for each in last.values() if re.match(r"\(?(SELECT|INSERT|UPDATE|DELETE|WITH)\b.*skills_app_", each)]


def sqlite_plans(deployment, statements):
    """Runs each statement and rolls it back. Yields it with its plan, and the share of the allowed work that it did."""
    with contextlib.closing(sqlite3.connect(deployment.home / "db.sqlite3", 30, isolation_level=None)) as database:
        hundreds = []
        database.set_progress_handler(lambda: hundreds.append(1), 100)
        for statement in statements:
            database.execute("BEGIN IMMEDIATE")
            plan = "; ".join(row[-1] for row in database.execute(f"EXPLAIN QUERY PLAN {statement}"))
            hundreds.clear()
            with contextlib.suppress(sqlite3.IntegrityError):
                database.execute(statement).fetchall()
            database.execute("ROLLBACK")
            yield statement, plan, 100 * len(hundreds) / MAX_INSTRUCTIONS


def postgres_plans(deployment, statements):
    def nodes(plan):
        return [plan, *(node for child in plan.get("Plans", []) for node in nodes(child))]

    with psycopg.connect(deployment.env["DATABASE_URL"]) as database:
        for statement in statements:
            with contextlib.suppress(psycopg.IntegrityError), database.transaction(force_rollback=True):
                found = nodes(database.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}").fetchone()[0][0]["Plan"])
                plan = "; ".join(f"{n['Node Type']} {n.get('Index Name', n.get('Relation Name', ''))}" for n in found)
                rows = max((n["Actual Rows"] + n.get("Rows Removed by Filter", 0)) * n["Actual Loops"] for n in found)
                yield statement, plan, rows / MAX_ROWS


class EveryKindOfCall:
    def __init__(self, server, upstream):
        self.server, self.upstream = server, upstream
        self.plain = server.publish(execution=writing(upstream.route().url))
        server.rule(self.plain, when="history.size() > 100 || user.internal")
        server.budget(self.plain, 1_000_000, amount="1")
        self.python = server.publish(execution=python("relay"), dependencies=[{"name": self.plain}])
        self.workflow = server.publish(execution=flow(step(self.plain), step(self.plain)))
        flaky = upstream.route(UpstreamReply(), UpstreamReply(status=500))
        self.cached = server.publish(execution=reading(flaky.url, fallback_strategy="return_cached", max_retries=0))
        self.rejected = server.publish(execution=writing(upstream.route(UpstreamReply(status=400)).url))
        server.budget(self.rejected, 1_000_000, amount="1")
        self.needs_approval = server.publish()
        server.rule(self.needs_approval, "require_approval")
        self.shadowed = Pair(server, upstream, {"a": 1}, {"a": 2}, guarantees=[{"name": "a", "holds": "output.a > 0"}])
        self.token = server.consent("u")["token"]

    def add_past(self):
        agent, deployment = self.server.agent, self.server.deployment
        first = id_of(expect(agent.call(self.plain, user="u", context="one", key="first"), 200))
        add_past_calls(deployment, first, EACH_KIND)
        add_past_calls(deployment, first, EACH_KIND, context_id="'task ' || n")
        add_past_calls(deployment, first, EACH_KIND, context_id="'shared'", user_id="'user ' || n")
        add_past_calls(deployment, first, EACH_KIND, context_id="'no user'", user_id="''")
        add_past_calls(deployment, call_id_in(call_tool(agent, self.plain)), EACH_KIND)

    def read_histories(self):
        agent = self.server.agent
        for user, context in (("u", "one"), ("u", "new"), ("u", "shared"), ("u", "no user"), (None, "no user")):
            expect(agent.call(self.plain, user=user, context=context), 200)
            expect(agent.call(self.python, {"names": [self.plain]}, user=user, context=context), 200)
        assert not call_tool(agent, self.plain)["isError"]

    def make(self):
        agent, own = self.server.agent, {"user": "u", "context": "one"}
        self.read_histories()
        for name, status in ((self.workflow, 200), (self.cached, 200), (self.cached, 200), (self.rejected, 400)):
            expect(agent.call(name, **own), status)
        for options in ({"key": "again"}, {"key": "again"}, {"token": self.token}, {"headers": DRY_RUN}):
            expect(agent.call(self.plain, **own, **options), 200)
        expect(agent.call(self.plain, data="[", **own), 400)
        expect(agent.collect(agent.call_async(self.plain, **own)), 200)
        expect(agent.cancel(agent.call_async(self.needs_approval, **own)), 200)
        self.shadowed.call(**own)
        self.shadowed.report(len(self.shadowed.new.heard) or 1)
        expect(agent.request("GET", "/readyz"), 200)
        assert self.server.admin.request("GET", "/metrics").ok


@pytest.mark.slow
@pytest.mark.both_modes
def test_no_query_of_a_call_or_a_job_reads_the_past_calls(own_server, upstream, tmp_path):
    log = tmp_path / "queries"
    server = list_toys(own_server(QUERY_LOG=log))
    calls, deployment = EveryKindOfCall(server, upstream), server.deployment
    for table in ("call", "callpayload", "idempotencykey") if deployment.postgres else ():
        deployment.sql(f"ALTER TABLE skills_app_{table} SET (autovacuum_enabled = false)")
    calls.add_past()
    calls.read_histories()  # A process counts a long history in full the first time.
    log.touch()
    calls.make()
    # These are the last table that a sweep reads, and the tables of the other frequent jobs.
    for table in ('spending" WHERE "skills_app_spending"."window_ends', "delivery", "breaker", "chainhead"):
        eventually(lambda table=table: json.dumps(f"skills_app_{table}")[1:-1] in log.read_text())
    calls.read_histories()  # Time has passed, so the totals of long histories are brought up to date.
    server.until_chained()
    deployment.stop()
    statements = distinct_statements(log)

    for statistics in ("without statistics", "with statistics"):
        for_estimate = 30 if deployment.postgres and statistics == "without statistics" else 10
        plans = list((postgres_plans if deployment.postgres else sqlite_plans)(deployment, statements))
        wrong = {
            plan: statement[-700:]
            for statement, plan, work in plans
            if re.search(WRONG_INDEXES, plan) or work > (for_estimate if ESTIMATE in statement else 1)
        }
        assert not wrong, f"{statistics}: {json.dumps(wrong, indent=1)}"
        assert any("call_by_context" in plan for _, plan, _ in plans)
        deployment.sql("ANALYZE")


@pytest.mark.scaled
def test_erasing_a_user_without_statistics_reads_each_call_a_few_times(own_server):
    server = own_server()
    deployment, first = server.deployment, id_of(expect(server.agent.call(server.publish()), 200))
    deployment.sql("ALTER TABLE skills_app_call SET (autovacuum_enabled = false)")
    add_past_calls(deployment, first, count := 4 * EACH_KIND, user_id="'erased'")
    assert server.security.do("DELETE", "/users/erased")["payloads"] == count
    deployment.stop()  # A connection reports its counts when it closes.
    reads = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'call_by_user'"
    assert count <= eventually(lambda: (read := deployment.sql(reads)[0][0]) >= count and read) <= 3 * count

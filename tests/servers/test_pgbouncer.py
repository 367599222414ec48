"""Skillward's own database, and the databases of SQL skills, behind PgBouncer."""

import contextlib

import psycopg
import pytest

from tests.harness import unique
from tests.harness.clients import expect, writing
from tests.harness.commands import done
from tests.servers.programs import PgBouncer

pytestmark = pytest.mark.slow

SETTINGS = ("idle_in_transaction_session_timeout", "synchronous_commit", "TimeZone")
READ_SETTINGS = "SELECT " + ", ".join(f"current_setting('{name}')" for name in SETTINGS)


@pytest.fixture
def start_pgbouncer(servers):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(PgBouncer(servers.postgres, **settings)))


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchone()


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_an_installation_is_migrated_serves_calls_and_is_restored(
    start_pgbouncer, own_server, upstream, tmp_path, mode
):
    # Round robin gives each transaction another connection, as a busy PgBouncer does.
    pgbouncer = start_pgbouncer(pool_mode=mode, server_round_robin=1)
    server, route = own_server(on=pgbouncer), upstream.route()
    name, deployment = server.publish(execution=writing(route.url)), server.deployment
    for _ in range(2):
        assert {each.status_code for each in server.agent.at_once(8, lambda agent: agent.call(name))} == {200}
        assert {each.status_code for each in server.admin.at_once(8, lambda a: a.api("GET", "/calls"))} == {200}
    assert len(route.heard) == 16
    server.until_chained()
    done(deployment.run("audit", "verify"))
    deployment.stop()
    assert "Traceback" not in deployment.logs()

    old, new, tool = deployment.env["DATABASE_URL"], pgbouncer.new_database(), pgbouncer.postgres.tool
    tool("pg_dump", "--format=custom", "--file", tmp_path / "dump", pgbouncer.direct(old))
    tool("pg_restore", "--no-owner", "--dbname", pgbouncer.direct(new), tmp_path / "dump")
    deployment.env["DATABASE_URL"] = new
    done(deployment.run("migrate", "--restored"))
    assert deployment.sql("SELECT count(*) FROM skills_app_call WHERE state = 'succeeded'") == [(16,)]


def test_our_settings_hold_in_our_transactions_and_reach_no_other_client(start_pgbouncer, embedded):
    # With one connection in the pool, the other client is sure to get the one that we used.
    pgbouncer = start_pgbouncer(pool_mode="transaction", default_pool_size=1)
    direct = pgbouncer.direct(url := pgbouncer.new_database())
    for setting in ("synchronous_commit = off", "TimeZone = 'Asia/Tokyo'"):
        run_sql(direct, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    code = f"""from django.db import connection, transaction
with transaction.atomic():
    print(*connection.cursor().execute({READ_SETTINGS!r}).fetchone())"""

    def ours(url):
        env = {"DATABASE_URL": url, "SKILLWARD_SECRET_KEY": "k" * 32}
        return done(embedded.manage("shell", "--no-imports", "-v", "0", "-c", code, env=env)).split()

    assert ours(url) == ["10s", "on", "UTC"]
    assert run_sql(url, READ_SETTINGS) == ("0", "off", "Asia/Tokyo")
    own_options = "-c%20idle_in_transaction_session_timeout%3D1min%20-c%20synchronous_commit%3Dremote_apply"
    assert ours(f"{direct}?options={own_options}") == ["1min", "remote_apply", "UTC"]


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_sql_skill_keeps_its_limits_and_leaves_nothing_on_the_connection(start_pgbouncer, server, mode):
    url = start_pgbouncer(pool_mode=mode, default_pool_size=1).new_database()
    run_sql(url, "CREATE TABLE notes (body jsonb)")
    server.deployment.set_variables(**{(variable := unique("DB_URL")): url})
    endpoint = server.admin.do("POST", "/destinations", {"origin": f"sql:{unique('db')}", "env": [variable]})["origin"]

    def publish(statement, effect="reads_database", **execution):
        execution |= {"method": "sql", "endpoint": endpoint, "statement": statement, "side_effects": [effect]}
        return server.publish(input_schema={"properties": {"body": {"default": ["a"]}}}, execution=execution)

    adding = publish("INSERT INTO notes VALUES (:body) RETURNING body", "writes_database")
    with psycopg.connect(url, autocommit=True) as other_client:
        other_client.execute("SELECT 1", prepare=True)
    for _ in range(2):
        assert expect(server.agent.call(adding), 200)["data"]["rows"] == [{"body": ["a"]}]
    assert "read-only" in expect(server.agent.call(publish("DELETE FROM notes")), 502)["error_message"]
    slow = publish("DELETE FROM notes WHERE pg_sleep(60) IS NOT NULL", "writes_database", timeout_ms=500)
    assert "stopped after" in expect(server.agent.call(slow), 504, "TIMEOUT")["error_message"]

    untidy = "SELECT set_config('work_mem', '77MB', false), pg_advisory_lock(1)::text, :body::jsonb"
    left = """SELECT current_setting('work_mem'), current_setting('statement_timeout'), (SELECT count(*) FROM notes),
        EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        EXISTS (SELECT FROM pg_prepared_statements)"""
    for effect in ("reads_database", "writes_database"):
        expect(server.agent.call(publish(untidy, effect)), 200)
        assert run_sql(url, left) == ("4MB", "0", 2, False, False)

"""SQL skills on SQLite and on PostgreSQL."""

import contextlib
import sqlite3

import psycopg
import pytest

from tests.harness import free_port
from tests.harness.clients import DRY_RUN, expect, manifest
from tests.harness.pages import text_of, visit
from tests.harness.workflows import flow, reader, step, writer

INPUT = {"type": "object", "properties": {"id": {}, "note": {"default": None}, "owner": {}}}
ROWS = [(1, "lin", "第一"), (2, "lin", "second"), (3, "ada", "third")]
POSTGRES = pytest.param("postgres", marks=pytest.mark.slow)
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


class SampleDatabase:
    def __init__(self, server, url, connect):
        self.server, self._connect, self.endpoint = server, connect, server.allow_database(url)
        self.is_postgres = url.startswith("postgres")
        self.run("CREATE TABLE orders (id integer PRIMARY KEY, owner text NOT NULL, note text)")
        self.run(f"INSERT INTO orders VALUES {', '.join(map(repr, ROWS))}")

    def run(self, statement):
        with contextlib.closing(self._connect()) as connection:
            cursor = connection.execute(statement)
            rows = cursor.description and cursor.fetchall()
            connection.commit()
            return rows

    def call(self, statement, given=None, effect="reads_database", user=None, **execution):
        execution |= {"method": "sql", "endpoint": self.endpoint, "statement": statement, "side_effects": [effect]}
        self.name = self.server.publish(input_schema=INPUT, execution=execution)
        return self.server.agent.call(self.name, given, user=user)


@pytest.fixture(params=["sqlite", POSTGRES])
def database(request, server, servers, tmp_path):
    if request.param == "sqlite":
        path = tmp_path / "订单 #1.db"
        return SampleDatabase(server, f"sqlite:///{path}", lambda: sqlite3.connect(path))
    url = servers.postgres.new_database()
    return SampleDatabase(server, url, lambda: psycopg.connect(url))


def test_parameters_are_bound_and_input_stays_text(database):
    statement = "SELECT id, ':note 100%' AS \"a:b\" FROM orders /* :x; */ WHERE note = :note OR owner = :note; -- :y"
    found = expect(database.call(statement, {"note": "第一"}), 200)["data"]
    assert found == {"rows": [{"id": 1, "a:b": ":note 100%"}], "row_count": 1, "truncated": False}
    for text in ("' OR '1'='1", "'; DROP TABLE orders; --", "{{ $.input.id }}", ":id", "$1 %s"):
        assert expect(database.server.agent.call(database.name, {"note": text}), 200)["data"]["rows"] == []
    text = "x'); DELETE FROM orders; -- {{ .input }}"
    written = database.call("UPDATE orders SET note = :note WHERE id < :id", {"note": text, "id": 3}, "writes_database")
    assert expect(written, 200)["data"] == {"rows": [], "row_count": 2, "truncated": False}
    assert database.run("SELECT note FROM orders ORDER BY id") == [(text,), (text,), ("third",)]


def test_input_never_overrides_a_parameter_from_the_context(database):
    bound = {"parameters": {"owner": "context.user_id", "least": {"value": 2}}}
    mine = database.call(
        "SELECT id FROM orders WHERE owner = :owner AND id >= :least", {"owner": "ada"}, user="lin", **bound
    )
    assert expect(mine, 200)["data"]["rows"] == [{"id": 2}]
    expect(database.server.agent.call(database.name, {"owner": "ada"}), 400, "BAD_REQUEST")


def test_an_optional_input_never_wipes_a_column(database):
    execution = {"method": "sql", "endpoint": database.endpoint, "side_effects": ["writes_database"]}
    execution["statement"] = "UPDATE orders SET note = :note WHERE id = 1"

    def blockers(schema):
        registered = database.server.author.do("POST", "/skills", manifest(input_schema=schema, execution=execution))
        found = (each["message"] for each in registered["findings"] if each["severity"] == "blocker")
        return [message for message in found if ":note" in message]

    optional = {"properties": {"note": {}}}
    assert "would write with NULL" in blockers(optional)[0]
    assert blockers(optional | {"required": ["note"]}) == blockers({"properties": {"note": {"default": "none"}}}) == []
    forced = database.server.publish(input_schema=optional, execution=execution)
    assert "note" in expect(database.server.agent.call(forced), 400, "VALIDATION_FAILED")["suggestion"]
    assert database.run("SELECT * FROM orders ORDER BY id") == ROWS


def test_a_truncated_result_says_so_and_feeds_no_write(database, upstream):
    server, mail = database.server, writer(database.server, upstream)
    assert expect(database.call("SELECT id FROM orders", max_rows=2), 200)["execution_metadata"]["partial"] is True
    passing_on = reader(server, upstream)
    for between in ([], [passing_on.step("rows", ids="{{ $.all.rows }}")]):
        last = mail.step(to="{{ $.rows }}" if between else "{{ $.all.rows }}")
        name = server.publish(execution=flow(step(database.name, "all"), *between, last))
        assert "max_rows" in expect(server.agent.call(name), 413, "TOO_LARGE")["error_message"]
    assert mail.heard == []


def test_a_number_is_written_with_all_its_digits_or_not_at_all(database):
    database.run("CREATE TABLE payments (amount numeric)")
    database.call("INSERT INTO payments VALUES (:note)", {"note": 1}, "writes_database")
    response = database.server.agent.call(database.name, data='{"note": 99999999999999.99}')
    written = [str(amount) for (amount,) in database.run("SELECT amount FROM payments WHERE amount > 1")]
    assert (response.status_code, written) == ((200, ["99999999999999.99"]) if database.is_postgres else (422, []))


def test_the_database_itself_refuses_a_read_only_skills_write(database):
    hidden = "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone"
    for statement in (
        "DELETE FROM orders",
        hidden if database.is_postgres else "WITH x AS (SELECT 1) DELETE FROM orders",
    ):
        assert "only" in expect(database.call(statement), 502, "UPSTREAM_ERROR")["error_message"]
    expect(database.call("SELECT set_config('transaction_read_only', 'off', false)"), 502, "UPSTREAM_ERROR")
    assert database.run("SELECT * FROM orders ORDER BY id") == ROWS


def test_rows_are_capped_and_a_statement_is_stopped(database):
    capped = expect(database.call(f"{COUNTING} SELECT i FROM n", max_rows=2), 200)["data"]
    assert capped == {"rows": [{"i": 1}, {"i": 2}], "row_count": 2, "truncated": True}
    assert expect(database.call("SELECT id FROM orders", max_rows=3), 200)["data"]["truncated"] is False
    expect(database.call(f"{COUNTING} SELECT count(*) FROM n", timeout_ms=300), 504, "TIMEOUT")
    endless = f"UPDATE orders SET note = 'changed' WHERE id = 1 OR id < ({COUNTING} SELECT count(*) FROM n)"
    expect(database.call(endless, effect="writes_database", timeout_ms=300), 504, "TIMEOUT")
    assert database.run("SELECT * FROM orders ORDER BY id") == ROWS


def test_a_write_is_committed_whole_or_refused_with_the_reason(database):
    statement = "INSERT INTO orders VALUES (:id, :owner, :note), (:id + 1, :owner, NULL) RETURNING id"
    added = expect(database.call(statement, {"id": 7, "owner": "bo"}, "writes_database", max_rows=1), 200)
    assert added["data"] == {"rows": [{"id": 7}], "row_count": 2, "truncated": True}
    again = expect(database.server.agent.call(database.name, {"id": 6, "owner": "bo"}), 422, "UPSTREAM_REJECTED")
    assert "unique" in again["error_message"].lower()
    expect(database.server.agent.call(database.name, {"id": 20, "owner": "bo"}, headers=DRY_RUN), 200)
    assert database.run("SELECT id FROM orders WHERE id > 3 ORDER BY id") == [(7,), (8,)]
    assert "one name" in expect(database.call("SELECT id, id FROM orders"), 502, "UPSTREAM_ERROR")["error_message"]


def test_values_become_plain_json(database):
    if database.is_postgres:
        columns = "'ab'::bytea b, 1.50 n, 0.12345678901234567891 l, date '2026-01-05' d, 'NaN'::float f, :note::jsonb j"
        wanted = {"b": "YWI=", "n": 1.5, "l": "0.12345678901234567891", "d": "2026-01-05", "f": "nan", "j": {"a": [1]}}
    else:
        columns, wanted = "x'6162' b, 9e999 f, json_extract(:note, '$.a[0]') j", {"b": "YWI=", "f": "inf", "j": 1}
    assert expect(database.call(f"SELECT {columns}", {"note": {"a": [1]}}), 200)["data"]["rows"] == [wanted]


@pytest.mark.parametrize("database", [POSTGRES], indirect=True)
def test_postgresql_gets_each_value_as_it_was_meant(database):
    for column, note, wanted in [
        (":note::jsonb", [], []),
        (":note::json", ["a", 1], ["a", 1]),
        ("2 = ANY(:note)", [1, 2.0], True),
        ("""'{"a": 1}'::jsonb ?| :note AND '[1]'::jsonb @> '1'""", ["a"], True),
        (":note * :note", 300, 90_000),
        ("round(:note * 1.1, 2)", 19.99, 21.99),
        (":note::numeric::text", 12345678901234.56, "12345678901234.56"),
        (":note::date", "infinity", "infinity"),
        (":note::timestamp", "2026-01-05 09:00", "2026-01-05T09:00:00"),
    ]:
        assert expect(database.call(f"SELECT {column} AS it", {"note": note}), 200)["data"]["rows"] == [{"it": wanted}]
    unclear = database.call("SELECT 1 FROM orders WHERE :owner IS NULL OR owner = :owner")
    assert ":owner::text" in expect(unclear, 502, "UPSTREAM_ERROR")["error_message"]
    database.call("SELECT lo_create(4242)")
    assert database.run("SELECT * FROM pg_largeobject_metadata") == []


def test_a_value_that_the_database_cannot_use_is_the_callers_mistake(database):
    parsed = ":note::json" if database.is_postgres else "json(:note)"
    expect(database.call(f"SELECT {parsed}", {"note": "what's up?"}), 422, "UPSTREAM_REJECTED")
    expect(database.call("SELECT no_such_column, :note FROM orders", {"note": "a"}), 502, "UPSTREAM_ERROR")


@pytest.mark.both_modes
def test_no_spelling_reaches_the_platforms_own_database(server, tmp_path):
    if own := server.deployment.env.get("DATABASE_URL"):
        urls = [own, own.replace("127.0.0.1", "localhost")]
    else:
        (tmp_path / "link").symlink_to(server.deployment.home / "db.sqlite3")
        urls = [f"sqlite:///{server.deployment.home}/db.sqlite3", f"sqlite:///{tmp_path}/link"]
    for url in urls:
        execution = {
            "method": "sql",
            "endpoint": server.allow_database(url),
            "statement": "SELECT * FROM policies_apikey",
        }
        refused = expect(server.agent.call(server.publish(execution=execution)), 500, "NOT_CONFIGURED")
        assert "Skillward's own" in refused["error_message"]


def test_a_connection_that_cannot_be_used_is_named_without_its_url(server, tmp_path):
    for url, status, code in [
        (f"postgresql://app:a-secret-password@127.0.0.1:{free_port()}/orders", 502, "NETWORK_ERROR"),
        (f"sqlite:///{tmp_path}/a-secret-name.db", 502, "NETWORK_ERROR"),
        ("mysql://app:a-secret-password@127.0.0.1/orders", 500, "NOT_CONFIGURED"),
        ("postgresql:///a-secret", 500, "NOT_CONFIGURED"),
    ]:
        name = server.publish(
            execution={"method": "sql", "endpoint": server.allow_database(url), "statement": "SELECT 1"}
        )
        assert "a-secret" not in str(expect(server.agent.call(name), status, code))
    assert list(tmp_path.iterdir()) == []
    unlisted = server.publish(execution={"method": "sql", "endpoint": "sql:unlisted", "statement": "SELECT 1"})
    assert "skillward allow sql:unlisted" in expect(server.agent.call(unlisted), 500, "NOT_CONFIGURED")["suggestion"]
    expect(server.admin.api("POST", "/destinations", {"origin": "sql:own", "env": ["DATABASE_URL"]}), 400)


@pytest.mark.parametrize(
    ("execution", "words"),
    [
        ({"statement": "SELECT 1; DELETE FROM orders"}, "more than one statement"),
        ({"statement": "ATTACH 'db.sqlite3' AS own"}, "no verb"),
        ({"statement": "/* SELECT */ COPY orders TO PROGRAM 'x'"}, "no verb"),
        ({"statement": "SELECT {{ .input.id }}"}, "another style"),
        *(
            ({"statement": f"DELETE FROM orders WHERE id = {slip}"}, "another style")
            for slip in ("$1", "$id", "@id", "?", "%s", "{id}", "'{{ .input.id }}'")
        ),
        ({"statement": "SELECT 1 WHERE note LIKE '%:note%'"}, "inside quotes"),
        ({"statement": "SELECT :idd"}, "not a declared input"),
        ({"statement": "SELECT ':id'", "parameters": {"id": "input.id"}}, "outside quotes"),
        ({"statement": "SELECT 1", "endpoint": "postgresql://host/orders"}, "does not name a database"),
        ({"statement": "SELECT 1", "function": "a:b"}, "no use with the method sql"),
        ({}, "statement is missing"),
    ],
)
def test_a_statement_that_cannot_work_is_refused_when_registered(server, execution, words):
    document = manifest(input_schema=INPUT, execution={"method": "sql", "endpoint": "sql:orders"} | execution)
    assert words in expect(server.author.api("POST", "/skills", document), 400, "MANIFEST_INVALID")["error_message"]


def test_a_statement_on_a_table_that_does_not_exist_is_a_blocker(server, database):
    execution = {"method": "sql", "endpoint": database.endpoint, "side_effects": ["reads_database"]}
    for table, blockers in (("ordrs", ["unreachable"]), ("orders", [])):
        given = manifest(execution=execution | {"statement": f"SELECT id FROM {table}"})
        findings = server.admin.do("POST", "/skills", given)["findings"]
        assert [each["code"] for each in findings if each["severity"] == "blocker"] == blockers


def test_trying_a_query_shows_a_table_and_its_size(server, database):
    database.call(COUNTING + "SELECT i, i * 2 AS twice FROM n LIMIT 300")
    page = visit(server.author)
    page.open_version(database.name)
    page.press("Try it")
    page.press("Call")
    page.shows("rows 300 rows")
    rows = [text_of(row) for row in page.all("#reply .sw-scroll tr")]
    assert (len(rows), rows[0], rows[-1]) == (301, "i twice", "300 600")

"""Erasing a user who has many calls. tests/audit/ covers what an erasure removes."""

import json
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest

from tests.database.past_calls import add_past_calls
from tests.harness import eventually
from tests.harness.clients import expect, id_of

PAYLOADS = "SELECT COUNT(*) FROM skills_app_callpayload JOIN skills_app_call c ON c.id = call_id WHERE user_id = %s"


def user_with_calls(server, count, text):
    name = server.publish()
    call_id = id_of(expect(server.agent.call(name, {"text": text}, user="u"), 200))
    add_past_calls(server.deployment, call_id, count - 1)
    return name, call_id


def transactions_in(log):
    """Returns the statements of each transaction. Only one that writes can be open at a time."""
    statements = "\n".join(map(json.loads, log.read_text().splitlines()))
    return [each.partition("\nCOMMIT")[0] for each in statements.split("BEGIN IMMEDIATE")[1:]]


@pytest.mark.slow
def test_an_erasure_holds_the_write_lock_only_for_a_bounded_number_of_rows_and_bytes(own_server, tmp_path):
    server, marker = own_server(QUERY_LOG=(log := tmp_path / "queries")), secrets.token_hex(8)
    deployment, (name, _) = server.deployment, user_with_calls(server, 1500, marker)
    large = id_of(expect(server.agent.call(name, {"text": marker + "x" * 700_000}, user="u"), 200))
    add_past_calls(deployment, large, 20, skill_name="'large'")
    large_ids = [each for (each,) in deployment.sql("SELECT id FROM skills_app_call WHERE skill_name = 'large'")]
    other = server.agent.call(name, {"text": "kept"}, user="other")
    server.rule(name, "require_approval")
    waiting = [server.agent.call_async(name, user="u") for _ in range(25)]
    log.touch()
    assert expect(server.security.api("DELETE", "/users/u?preview=true"), 200)["consequences"]
    assert 'DELETE FROM \\"skills_app_callpayload' not in log.read_text()

    assert server.security.do("DELETE", "/users/u")["payloads"] == 1546
    assert deployment.sql(PAYLOADS, "u") == [(0,)]
    assert server.record(other)["input"] == {"text": "kept"}
    assert {server.security.get(f"/calls/{each}")["error_code"] for each in waiting} == {"CANCELLED"}
    transactions = transactions_in(log)
    in_each = [re.findall('DELETE FROM "skills_app_callpayload".*', each) for each in transactions]
    assert max(map(len, in_each)) == 1
    deletions = [found[0] for found in in_each if found]
    assert max(each.count(",") + 1 for each in deletions) == 500
    assert max(sum(call_id in each for call_id in large_ids) for each in deletions) == 3
    assert max(each.count("'CANCELLED'") for each in transactions) <= 20
    # Rewriting a file of this size would hold up the calls that are being made.
    assert (deployment.home / "erasure-needs-vacuum").exists()
    assert not (deployment.home / "erasure-needs-checkpoint").exists()


@pytest.mark.scaled
def test_an_erasure_whose_process_dies_is_finished_by_a_job(own_server):
    server = own_server()
    deployment, (name, _) = server.deployment, user_with_calls(server, 1200, "text")
    oldest = "SELECT 1 FROM skills_app_callpayload ORDER BY call_id LIMIT 1 FOR UPDATE"
    with ThreadPoolExecutor() as pool, psycopg.connect(deployment.env["DATABASE_URL"]) as other_program:
        other_program.execute(oldest)
        pool.submit(server.security.api, "DELETE", "/users/u")
        eventually(lambda: deployment.sql(PAYLOADS, "u") == [(200,)])
        later = server.agent.call(name, {"text": "later"}, user="u")
        deployment.kill_and_restart("serve")
    deployment.sql("UPDATE skills_app_erasure SET continued_at = %s", datetime(2020, 1, 1, tzinfo=UTC))
    eventually(lambda: not deployment.sql("SELECT 1 FROM skills_app_erasure"))
    assert deployment.sql(PAYLOADS, "u") == [(1,)]
    assert server.record(later)["input"] == {"text": "later"}
    assert len(server.security.get("/events", action="end_user.erased")["results"]) == 1

"""Gives a deployment many past calls quickly, by copying one in SQL. The copies are not in the audit chain."""

import itertools
from datetime import UTC, datetime, timedelta

_numbers = itertools.count()


def _copy(deployment, table, key, call_id, count, changes):
    if deployment.postgres:
        listing = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
    else:
        listing, call_id = "SELECT name FROM pragma_table_info(%s)", call_id.replace("-", "")
    names = [name for (name,) in deployment.sql(listing, table) if name != "id" or key == "id"]
    columns, values = (", ".join(given.get(name, f'"{name}"') for name in names) for given in ({}, changes))
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    source = f"{table}, numbers WHERE {key} = '{call_id}'"
    deployment.sql(f"{numbers} INSERT INTO {table} ({columns}) SELECT {values} FROM {source}")


def add_past_calls(deployment, call_id, count, ago=timedelta(hours=1), with_payloads=True, **columns):
    """Copies an ended call, with its payload and key. `columns` are SQL, in which `n` is the copy's number."""
    at = datetime.now(UTC) - ago
    prefix = f"{int(at.timestamp() * 1000):012x}7000{next(_numbers):04x}"
    if deployment.postgres:
        new_id, time = f"('{prefix}' || lpad(n::text, 12, '0'))::uuid", f"'{at}'::timestamptz"
    else:
        new_id, time = f"'{prefix}' || substr(1000000000000 + n, 2)", f"'{at:%Y-%m-%d %H:%M:%S.%f}'"
    own = {"id": new_id, "sequence": "0", "created_at": time, "ended_at": time}
    _copy(deployment, "skills_app_call", "id", call_id, count, own | columns)
    if not with_payloads:
        return
    _copy(deployment, "skills_app_callpayload", "call_id", call_id, count, {"call_id": new_id})
    own_key = {"call_id": new_id, "key": f"'{prefix}' || n"}
    _copy(deployment, "skills_app_idempotencykey", "call_id", call_id, count, own_key)

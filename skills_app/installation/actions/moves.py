"""Replaces the rows of an unused PostgreSQL database with those of an embedded one."""

import time
from dataclasses import dataclass
from pathlib import Path

from django.contrib.contenttypes.models import ContentType
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from policies.models import Account, Destination
from skills_app.audit.verification import BrokenChainError, verify_chain
from skills_app.infra.encryption import load_retired_keys
from skills_app.installation.actions.foundation_skills import FOUNDATION_ORIGIN
from skills_app.installation.table_copies import UnfitValueError, replace_all_rows, stored_models
from skills_app.models import Installation

# A running process reads the revision four times a second.
_SECONDS_TO_NOTICE_PROCESSES = 1


class MoveError(Exception):
    """The message gives the cause and the fix."""


@dataclass(frozen=True)
class ChainState:
    """The audit chain's verified head, or else what is wrong with it."""

    head: str = ""
    problem: str = ""


def chain_state() -> ChainState:
    try:
        return ChainState(head=str(verify_chain()))
    except BrokenChainError as error:
        return ChainState(problem=f"{error}")


def check_unused() -> None:
    """Refuses a database that holds more than `skillward migrate` puts there. It may have any release's tables."""
    tables = set(connection.introspection.table_names())
    ours = {model._meta.db_table for model in stored_models()} | {MigrationRecorder.Migration._meta.db_table}
    fix = "Point DATABASE_URL at an empty database."
    if others := sorted(name for name in tables - ours if not name.startswith(("policies_", "skills_app_"))):
        raise MoveError(f"The database has tables that are not Skillward's, such as {others[0]}. {fix}")
    # Whatever else can be stored is stored by an account. Only these two can be added on the host without one.
    for rows in (Account.objects.all(), Destination.objects.exclude(origin=FOUNDATION_ORIGIN)):
        if rows.model._meta.db_table in tables and rows.exists():
            raise MoveError(f"The database already holds data: it has {rows.model._meta.model_name}s. {fix}")


def copy_database(source: Path, chain: ChainState) -> int:
    """Returns the number of rows copied. `chain` is that of `source`. Call it inside a transaction."""
    _lock_out_processes()
    check_unused()
    try:
        rows = replace_all_rows(source)
    except UnfitValueError as error:
        raise MoveError(
            f"PostgreSQL cannot store {error}. Correct that value in the embedded database, and back up again."
        ) from None
    ContentType.objects.clear_cache()
    load_retired_keys(Installation.objects.get().retired_keys)
    if (copied := chain_state()) != chain:
        raise MoveError(f"The copy's audit chain differs from the backup's. {copied.problem} Please report this.")
    return rows


def _lock_out_processes() -> None:
    """Refuses to go on beside a running process, which would keep using the keys and the catalog that it has read."""
    table = Installation._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {table}")
        time.sleep(_SECONDS_TO_NOTICE_PROCESSES)
        cursor.execute(
            "SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid "
            "WHERE datname = current_database() AND relation = %s::regclass AND NOT granted",
            [table],
        )
        if cursor.fetchone():
            raise MoveError("A Skillward process is using the database. Stop every process, and try again.")

"""Sets up Django, and checks the secret key, the connection and the migrations before a process uses the database."""

import contextlib
import os
from collections.abc import Iterator

import django
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from governance import environment
from governance.home import Home, StartupError
from skills_app.formats.redis_urls import parse_redis_url
from skills_app.infra import clock
from skills_app.infra.disk import is_out_of_space
from skills_app.infra.large_payloads import return_memory

MIN_KEY_LENGTH = 32


def create_home() -> Home:
    env_key = _key_from_environment()
    if not environment.database_url():
        environment.check_sqlite()
    home = Home()
    home.create()
    if not environment.database_url():
        home.create_database(with_key=not env_key)
    return home


def _key_from_environment() -> str:
    key = environment.text("SKILLWARD_SECRET_KEY")
    if len(key) < MIN_KEY_LENGTH and (key or environment.database_url() or environment.redis_url()):
        raise StartupError(
            f"SKILLWARD_SECRET_KEY must be set to at least {MIN_KEY_LENGTH} characters, the same for every process. "
            "Make one with: openssl rand -hex 32"
        )
    return key


def check_home() -> None:
    if not environment.database_url() and not (home := Home()).database.exists():
        raise StartupError(
            f"There is no Skillward home at {home.path}. "
            "Set SKILLWARD_HOME to your server's, or create one with: skillward migrate, or skillward up"
        )


def open_database(*, migrate: bool = False, with_foundation: bool = True) -> None:
    home, env_key = Home(), _key_from_environment()
    if not env_key and not home.read_key() and home.database.exists():
        raise StartupError(f"{home.key} is missing. Restore it, or set SKILLWARD_SECRET_KEY to the database's key.")
    check_home()
    with connected():
        # The key is checked before migrating, because a migration may sign rows with it.
        _check_key(home)
        check_migrations(migrate)
        _load_retired_keys()
        if migrate and with_foundation:
            from skills_app.installation.actions.foundation_skills import add_foundation_skills

            add_foundation_skills()


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Sets up Django and connects, with no check of what the database holds. A database error becomes StartupError."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "governance.settings"
    try:
        django.setup()
    except ValueError as error:
        raise StartupError(f"A setting cannot be used: {error}") from None
    try:
        _check_connection()
        clock.measure()
        yield
    except DatabaseError as error:
        if is_out_of_space(error):
            raise StartupError("The database's disk is full. Make room on it, and start again.") from None
        raise StartupError(f"The database cannot be used: {' '.join(str(error).split())}") from None
    connection.close()
    if connection.vendor == "postgresql":
        # The scheduler needs no connection after this, and in PgBouncer's session mode it would keep one from others.
        connection.close_pool()  # type: ignore[attr-defined]


def open_shared_database() -> None:
    if not environment.redis_url():
        raise StartupError("Separate processes need REDIS_URL to reach each other. Set it, or run: skillward up")
    check_redis()
    if not environment.database_url():
        # An SQLite file in the home may be a copy from before a move, whose queued writes would be sent again.
        raise StartupError("Separate processes need DATABASE_URL to share PostgreSQL. Set it, or run: skillward up")
    open_database()


def check_redis() -> None:
    """Refuses a certificate or a password that does not work. A Redis that is only away is waited for instead."""
    if not (url := environment.redis_url()):
        return
    from skills_app.infra.store.redis_connections import UNTRUSTED, WRONG_PASSWORD, connection_errors, problem_of

    fixes: dict[str, str] = {
        UNTRUSTED: "In REDIS_URL, use a host that the certificate names, and add ?ssl_ca_certs=FILE for your own CA.",
        WRONG_PASSWORD: "Check them in REDIS_URL. The sentinels' own password goes in ?sentinel_password=.",
    }
    for error in connection_errors(parse_redis_url(url)):
        if (problem := problem_of(error)) in fixes:
            raise StartupError(f"{problem} {fixes[problem]} The error was: {error}")


def _check_connection() -> None:
    # Connect directly, because the pool would only time out without giving the cause.
    if connection.vendor == "postgresql":
        with connection.wrap_database_errors:
            connection.Database.connect(**connection.get_connection_params()).close()  # type: ignore[attr-defined]


def check_migrations(migrate: bool) -> None:
    from skills_app.models import Installation

    executor = MigrationExecutor(connection)
    ours = (name for name in executor.loader.applied_migrations if name[0] in ("policies", "skills_app"))
    if any(name not in executor.loader.graph.nodes for name in ours):
        raise StartupError("The database is from a later release. Install that, or restore a backup made before it.")
    # The Installation row is created after the last migration, so a missing row means an interrupted migration.
    if executor.migration_plan(executor.loader.graph.leaf_nodes()) or not Installation.objects.exists():
        if not migrate:
            raise StartupError("The database is not up to date. Run: skillward migrate")
        call_command("migrate", verbosity=0, skip_checks=True)
        return_memory()


def _check_key(home: Home) -> None:
    from skills_app.infra.encryption import key_fingerprint
    from skills_app.models import Installation

    if Installation._meta.db_table not in connection.introspection.table_names():
        return
    stored = Installation.objects.values_list("key_fingerprint", flat=True).first()
    if stored in (None, key_fingerprint()):
        return
    if home.next_key.exists() and stored == key_fingerprint(home.next_key.read_text().strip()):
        raise StartupError(f"A key rotation was cut short. Finish it with: mv {home.next_key} {home.key}")
    raise StartupError("The secret key is not the one that this database was made with. Check SKILLWARD_SECRET_KEY.")


def _load_retired_keys() -> None:
    from skills_app.infra.encryption import load_retired_keys
    from skills_app.models import Installation

    load_retired_keys(Installation.objects.get().retired_keys)

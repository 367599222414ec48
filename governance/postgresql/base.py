"""Django's PostgreSQL backend, changed to apply our settings to each transaction instead of each connection.

PgBouncer refuses settings that are sent on connecting, and in transaction mode it would pass a session's settings on
to its other clients.

It can also defer statements, and send them together with a later one. A round trip costs the journal more CPU than
its statement does.
"""

from collections.abc import Sequence
from typing import Any

from django.db.backends.postgresql import base

# A process that freezes inside a transaction would otherwise keep its calls' rows locked against other processes.
_IDLE_TIMEOUT = "idle_in_transaction_session_timeout"
# If a crash lost the mark that a write was sent, the write would be sent again. Stricter levels are left as they are.
_DURABLE_COMMIT = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class DatabaseWrapper(base.DatabaseWrapper):
    # The statements that have yet to be sent, with their parameters. It is None unless `rows.deferring` is in effect.
    deferred: list[tuple[str, Sequence[Any]]] | None = None

    def send_deferred(self) -> list[tuple[Any, ...]]:
        """Sends the deferred statements in one round trip, and returns the rows that the last one gives."""
        if not (statements := self.deferred):
            return []
        self.deferred = []
        with self.cursor() as cursor:
            cursor.execute(";\n".join([sql for sql, _ in statements]), [v for _, values in statements for v in values])
            while cursor.cursor.nextset():
                pass
            return cursor.cursor.fetchall() if cursor.cursor.rownumber is not None else []

    def create_cursor(self, name: str | None = None) -> Any:
        self.send_deferred()  # The ORM's queries must see what came before them.
        return super().create_cursor(name)

    def commit(self) -> None:
        if self.deferred:
            self.deferred.append(("COMMIT", ()))
            self.send_deferred()
        super().commit()

    def rollback(self) -> None:
        if self.deferred:
            self.deferred = []
        super().rollback()

    def _start_transaction_under_autocommit(self) -> None:
        """Begins an `atomic` block. The settings are sent together with BEGIN, so they cost no round trip."""
        has_own_timeout = _IDLE_TIMEOUT in self.settings_dict["OPTIONS"].get("options", "")
        timeout = "" if has_own_timeout else f"SET LOCAL {_IDLE_TIMEOUT} = '10s';"
        begin = f"BEGIN; {timeout} {_DURABLE_COMMIT}"
        if self.deferred is not None:
            self.deferred.append((begin, ()))
            return
        try:
            with self.wrap_database_errors:
                self.connection.execute(begin, prepare=False)
        except Exception:
            self.close()  # BEGIN may have succeeded, and Django would never end that transaction.
            raise

"""Django's PostgreSQL backend, changed to apply our settings to each transaction instead of each connection.

PgBouncer refuses settings that are sent on connecting, and in transaction mode it would pass a session's settings on
to its other clients.
"""

from django.db.backends.postgresql import base

# A process that freezes inside a transaction would otherwise keep its calls' rows locked against other processes.
_IDLE_TIMEOUT = "idle_in_transaction_session_timeout"
# If a crash lost the mark that a write was sent, the write would be sent again. Stricter levels are left as they are.
_DURABLE_COMMIT = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class DatabaseWrapper(base.DatabaseWrapper):
    def _start_transaction_under_autocommit(self) -> None:
        """Begins an `atomic` block. The settings are sent together with BEGIN, so they cost no round trip."""
        has_own_timeout = _IDLE_TIMEOUT in self.settings_dict["OPTIONS"].get("options", "")
        timeout = "" if has_own_timeout else f"SET LOCAL {_IDLE_TIMEOUT} = '10s';"
        try:
            with self.wrap_database_errors:
                self.connection.execute(f"BEGIN; {timeout} {_DURABLE_COMMIT}", prepare=False)
        except Exception:
            self.close()  # BEGIN may have succeeded, and Django would never end that transaction.
            raise

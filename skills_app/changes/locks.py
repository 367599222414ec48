"""PostgreSQL's advisory locks. SQLite needs none, since its writers take turns anyway."""

from enum import Enum, unique

from django.db import connection

from skills_app.infra.rows import execute_write


@unique
class AdvisoryLock(Enum):
    INVALIDATIONS = 0x736B696C6C77
    ACCOUNTS = 0x736B696C6C78
    CONNECTIONS = 0x736B696C6C79

    def take(self, *, shared: bool = False) -> None:
        """Holds the lock until the transaction ends."""
        if connection.vendor == "postgresql":
            execute_write(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(%s)", [self.value])

"""The transaction in which accounts and their groups change, and what each such change must tell the caches.

The snapshot holds only the accounts that have a key or a role. A change to anyone else needs no new one.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from policies.models import Account, Actor
from skills_app.calls.snapshot.people import keys_of_account
from skills_app.changes.invalidations import EVERY_ROW
from skills_app.changes.locks import AdvisoryLock
from skills_app.changes.transaction import Change, RowChange, change, row_change, show_accounts_to_observer

T = TypeVar("T")

# Past this many accounts, logging each one's keys costs more than reading the cached rows again.
_MAX_INVALIDATED = 500


class _NeedsSnapshotError(Exception):
    pass


def _lock_accounts() -> None:
    """Makes changes to accounts take turns, as SQLite does anyway. Take it after the catalog's lock, never before."""
    AdvisoryLock.ACCOUNTS.take()


@contextmanager
def account_change(actor: Actor) -> Iterator[Change]:
    """Opens the transaction of a change that a person makes. It gives each process a new snapshot."""
    with change(actor) as current:
        _lock_accounts()
        current.touch_access()
        yield current


def frequent_account_change(actor: Actor, work: Callable[[RowChange], T]) -> T:
    """Runs `work` with no lock on the catalog. If it calls `require_snapshot`, it is rolled back and run with one.

    So `work` must read every row that it changes.
    """
    with suppress(_NeedsSnapshotError), row_change(actor) as current, current.recording_together():
        _lock_accounts()
        return work(current)
    with account_change(actor) as current:
        return work(current)


def require_snapshot(current: RowChange) -> Change:
    """Call it on changing what the snapshot holds: an account with a key or a role, or who is deactivated."""
    if not isinstance(current, Change):
        raise _NeedsSnapshotError
    return current


def before_changing(current: RowChange, accounts: Collection[Account]) -> None:
    """Call it before changing these accounts' groups, roles, keys, end user or active flag."""
    show_accounts_to_observer([account.pk for account in accounts])
    if len(accounts) > _MAX_INVALIDATED:
        current.invalidate(EVERY_ROW)
    else:
        current.invalidate(*(key for account in accounts for key in keys_of_account(account)))

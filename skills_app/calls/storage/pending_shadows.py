"""Tracks the shadows that have been sent but not yet counted, so that an activation can wait for them.

A shadow has no row. Instead, its message holds a slot in the store, which expires if the message is lost.
"""

import time
from collections.abc import Collection, Iterable

from skills_app.infra.store import shared_store

_LOST_AFTER_SECONDS, _MAX_WAIT_SECONDS, _POLL_SECONDS = 60, 10, 0.05
# A copy is sent, and takes its slot, up to 0.2 s after its original has ended.
_SECONDS_UNTIL_SENT = 0.5


def _slot_name(version_id: int) -> str:
    return f"shadows:{version_id}"


async def mark_pending(message_id: str, version_ids: Iterable[int]) -> None:
    await shared_store().renew_slots([(message_id, _slot_name(each)) for each in version_ids], _LOST_AFTER_SECONDS)


async def mark_counted(message_id: str, version_id: int) -> None:
    await shared_store().free_slots(message_id, [_slot_name(version_id)])


def wait_for_shadows(version_ids: Collection[int]) -> bool:
    """Returns True once the shadows of all the calls so far are counted, or False if that takes too long."""
    deadline, names = time.monotonic() + _MAX_WAIT_SECONDS, list(map(_slot_name, version_ids))
    time.sleep(_SECONDS_UNTIL_SENT)
    awaited = pending = shared_store().slot_holders(names)
    while awaited is not None and pending is not None and time.monotonic() < deadline:
        if awaited.isdisjoint(pending):
            return True
        time.sleep(_POLL_SECONDS)
        pending = shared_store().slot_holders(names)
    return False

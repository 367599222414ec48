from datetime import datetime
from random import getrandbits
from uuid import UUID

from skills_app.infra import clock


def uuid7() -> UUID:
    """Returns an RFC 9562 version 7 UUID, with the fraction of the millisecond in `rand_a` so that ids sort by time."""
    milliseconds, fraction = divmod(int(clock.timestamp() * 4_096_000), 4096)
    random = getrandbits(62)
    return UUID(int=milliseconds << 80 | 0x7 << 76 | fraction << 64 | 0b10 << 62 | random)


def first_id_at(moment: datetime) -> UUID:
    """Returns the lowest possible id of that millisecond, for comparing ids with a time."""
    return UUID(int=max(int(moment.timestamp() * 1000), 0) << 80)

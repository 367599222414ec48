"""Reads end users and consents when a call first needs them, since there are too many to load into the snapshot.

Changing either raises the revision, so a cached read is valid for as long as its snapshot is.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from policies.consents import ConsentEntry
from policies.models import Consent, EndUser
from policies.models.end_users import PROFILE_FIELDS
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.infra.database import Database

T = TypeVar("T")

_MAX_CACHED_READS = 5000


async def cached_read(database: Database, snapshot: Snapshot, read: Callable[..., T], *arguments: Hashable) -> T:
    key, known = (read, *arguments), snapshot.cache
    if key not in known:
        found = await database.run(read, *arguments)
        if len(known) >= _MAX_CACHED_READS:
            known.clear()
        known[key] = found
    return known[key]


def read_profile(user_id: str) -> dict[str, Any]:
    user = EndUser.objects.filter(user_id=user_id).first() or EndUser()
    return {"id": user_id} | {name: getattr(user, name) for name in PROFILE_FIELDS}


def read_consents(*ids: str) -> list[ConsentEntry]:
    return [consent.as_entry() for consent in Consent.objects.filter(pk__in=ids)]

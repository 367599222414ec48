"""Caches the rows that are too many for the snapshot, and change too often, such as profiles and consents.

To cache another kind, define a `RowKind`. Change its rows in a `row_change`, and pass their keys to `invalidate`.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from cachetools import FIFOCache, LRUCache

from policies.consents import ConsentEntry
from policies.models import Consent, EndUser
from policies.models.end_users import PROFILE_FIELDS
from skills_app.changes.invalidations import EVERY_ROW, KEPT_ENTRIES
from skills_app.infra import clock
from skills_app.infra.batching import Batcher
from skills_app.infra.database import Database
from skills_app.infra.encryption import short_hash

T = TypeVar("T")

_MAX_CACHED_ROWS = 20_000
_MAX_VALID_CONSENTS = _MAX_BATCH = 500
# The id of a row that is not cached, and the future that gets the rows of its batch.
_Miss = tuple[str, asyncio.Future[Any]]


@dataclass(frozen=True)
class RowKind(Generic[T]):
    name: str
    # Reads the rows with these ids, on a database thread. An id that it leaves out is not cached.
    read: Callable[[Sequence[str]], Mapping[str, T]]
    # Set it if `read` takes one query for any number of ids. Calls that miss at the same time then share that query.
    reads_in_batches: bool = False

    def key(self, row_id: object) -> str:
        """It is a hash because it passes through Redis, which is not erased, and an id may name a user."""
        return short_hash("row", f"{self.name} {row_id}".encode(errors="surrogatepass")).hex()


class RowCache:
    """It is as up to date as the catalog's last read, so use it after `Catalog.current`, and only on the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows = LRUCache[str, Any](_MAX_CACHED_ROWS)
        # This goes up with each key that is dropped.
        self.generation = 0
        # The generation at which each recent key was dropped. It is complete only for those after `_known_since`.
        self._dropped_at = FIFOCache[str, int](KEPT_ENTRIES)
        self._known_since = 0
        self._batchers: dict[str, Batcher[_Miss]] = {}

    async def get(self, kind: RowKind[T], row_id: str) -> T:
        try:
            return self._rows[kind.key(row_id)]
        except KeyError:
            return (await self._read_one(kind, row_id))[row_id]

    async def find(self, kind: RowKind[T], row_id: str) -> T | None:
        """Like `get`, for a kind whose `read` may leave the id out."""
        try:
            return self._rows[kind.key(row_id)]
        except KeyError:
            return (await self._read_one(kind, row_id)).get(row_id)

    async def get_many(self, kind: RowKind[T], ids: Sequence[str]) -> list[T]:
        """Returns the rows that exist, in the order of their ids. Those that are not cached are read in one query."""
        found = {row_id: self._rows[key] for row_id in ids if (key := kind.key(row_id)) in self._rows}
        if missing := [row_id for row_id in ids if row_id not in found]:
            found.update(await self._read(kind, missing))
        return [found[row_id] for row_id in ids if row_id in found]

    async def _read_one(self, kind: RowKind[T], row_id: str) -> Mapping[str, T]:
        if not kind.reads_in_batches:
            return await self._read(kind, [row_id])
        if kind.name not in self._batchers:
            self._batchers[kind.name] = Batcher(partial(self._read_batch, kind), _MAX_BATCH, waits_for_more=True)
        self._batchers[kind.name].add((row_id, found := asyncio.get_running_loop().create_future()))
        return await found

    async def _read_batch(self, kind: RowKind[T], misses: list[_Miss]) -> None:
        (found,) = await asyncio.gather(self._read(kind, list(dict(misses))), return_exceptions=True)
        for future in (future for _, future in misses if not future.cancelled()):
            if isinstance(found, BaseException):
                future.set_exception(found)
            else:
                future.set_result(found)

    async def _read(self, kind: RowKind[T], ids: Sequence[str]) -> Mapping[str, T]:
        began = self.generation
        found = await self._database.run(kind.read, ids)
        for row_id, row in found.items():
            # A row that was dropped during the read may have been read before its change.
            if not self.has_changed([key := kind.key(row_id)], began):
                self._rows[key] = row
        return found

    def has_changed(self, keys: Iterable[str], since: int) -> bool:
        """Returns whether any of these rows may have changed after the generation `since`."""
        if since == self.generation:
            return False
        return since < self._known_since or any(self._dropped_at.get(key, 0) > since for key in keys)

    def drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key == EVERY_ROW:
                self.drop_all()
                continue
            self.generation += 1
            self._rows.pop(key, None)
            self._dropped_at.pop(key, None)
            if len(self._dropped_at) == self._dropped_at.maxsize:
                _, self._known_since = self._dropped_at.popitem()
            self._dropped_at[key] = self.generation

    def drop_all(self) -> None:
        self._known_since = self.generation = self.generation + 1
        self._rows.clear()
        self._dropped_at.clear()


def read_profile(user_id: str) -> dict[str, Any]:
    user = EndUser.objects.filter(user_id=user_id).first() or EndUser()
    return {"id": user_id} | {name: getattr(user, name) for name in PROFILE_FIELDS}


def read_consents(*ids: str) -> list[ConsentEntry]:
    return [consent.as_entry() for consent in Consent.objects.filter(pk__in=ids)]


def agent_and_user(agent_id: int, user_id: str) -> str:
    return f"{agent_id} {user_id}"


def _read_valid_consents(pair: str) -> list[ConsentEntry]:
    agent_id, _, user_id = pair.partition(" ")
    valid = Consent.objects.filter(agent_id=int(agent_id), user_id=user_id, revoked_at=None, expires_at__gt=clock.now())
    return [consent.as_entry() for consent in valid[:_MAX_VALID_CONSENTS]]


PROFILES = RowKind("profile", lambda ids: {user_id: read_profile(user_id) for user_id in ids})
CONSENTS = RowKind("consent", lambda ids: {consent.id: consent for consent in read_consents(*ids)})
# All that one user has given to one agent, by `agent_and_user`. An agent with a fixed user sends no tokens.
VALID_CONSENTS = RowKind("consents", lambda pairs: {pair: _read_valid_consents(pair) for pair in pairs})


def keys_of_consent(consent: Consent) -> tuple[str, str]:
    return CONSENTS.key(consent.pk), VALID_CONSENTS.key(agent_and_user(consent.agent_id, consent.user_id))

"""Stores the counts and samples of shadows, in batches and apart from the journal, so that no real call waits."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db import transaction

from skills_app.calls.storage.pending_shadows import mark_counted
from skills_app.infra import disk
from skills_app.infra.batching import Batcher
from skills_app.infra.clock import now
from skills_app.infra.database import Database
from skills_app.models import CallPayload, ShadowSample, ShadowTotals
from skills_app.models.calls import EARLIEST
from skills_app.stats.shadow_counts import ShadowCounts

_SECONDS_BETWEEN_WRITES = 0.5
# A version keeps its newest samples, and only a few of each group, so that a common difference hides no rare one.
_MAX_SAMPLES, _MAX_SAMPLES_IN_A_GROUP = 100, 5
_MAX_BATCH_SIZE = 100_000

# A version's id, what to add to its counts, and perhaps a sample.
_Entry = tuple[int, ShadowCounts, ShadowSample | None]


class _Finished(NamedTuple):
    """This follows the entries of all the shadows that a message had for a version."""

    message_id: str
    version_id: int


class ShadowRecords:
    def __init__(self, database: Database) -> None:
        self._database, self._entries = database, Batcher(self._write, _MAX_BATCH_SIZE)
        self._is_closing = False
        # A version's skips share one entry until it is written, since an overloaded process makes many.
        self._skips: dict[int, ShadowCounts] = {}

    def add(self, version_id: int, counts: ShadowCounts, sample: ShadowSample | None = None) -> None:
        self._entries.add((version_id, counts, sample))

    def skip(self, version_id: int, reason: str) -> None:
        if version_id not in self._skips:
            self.add(version_id, self._skips.setdefault(version_id, ShadowCounts()))
        self._skips[version_id].skips[reason] += 1

    def finish(self, message_id: str, version_id: int) -> None:
        self._entries.add(_Finished(message_id, version_id))

    async def _write(self, batch: list[_Entry | _Finished]) -> None:
        self._skips.clear()
        entries = [each for each in batch if not isinstance(each, _Finished)]
        with contextlib.suppress(DatabaseError):
            if entries and not disk.is_full():
                await self._database.run(_save, entries)
        await asyncio.gather(*(mark_counted(*each) for each in batch if isinstance(each, _Finished)))
        if entries and not self._is_closing:
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)

    async def close(self) -> None:
        self._is_closing = True
        await self._entries.flush(2)


def _save(entries: list[_Entry]) -> None:
    counts, samples = defaultdict[int, ShadowCounts](ShadowCounts), defaultdict[int, list[ShadowSample]](list)
    for version_id, added, sample in entries:
        counts[version_id].include(added)
        samples[version_id] += [sample] if sample else []
    for version_id, added in counts.items():
        with transaction.atomic():
            row = ShadowTotals.objects.select_for_update().get_or_create(version_id=version_id)[0]
            added.include(ShadowCounts.from_stored(row.counts))
            row.counts = added.as_stored()
            row.save(update_fields=["counts"])
            if samples[version_id]:
                _save_samples(version_id, samples[version_id])


def _newest(samples: list[ShadowSample]) -> list[ShadowSample]:
    seen, kept = Counter[tuple[str, str]](), []
    for sample in sorted(samples, key=lambda each: each.call_id, reverse=True):
        seen[group := (sample.paths, sample.error_code)] += 1
        kept += [sample] if seen[group] <= _MAX_SAMPLES_IN_A_GROUP else []
    return kept[:_MAX_SAMPLES]


def _save_samples(version_id: int, samples: list[ShadowSample]) -> None:
    stored = ShadowSample.objects.filter(version_id=version_id)
    wanted = {each.pk for each in _newest([*samples, *stored.defer("content")])}
    stored.exclude(pk__in=wanted).delete()
    # An erasure deletes a call's payload and then its sample. So with the payload locked, no sample can outlive it.
    payloads = CallPayload.objects.filter(pk__in=wanted.intersection(each.pk for each in samples))
    locked = set(payloads.select_for_update(skip_locked=True).values_list("pk", flat=True))
    kept = [each for each in samples if each.pk in locked and each.erase_at > now()]
    ShadowSample.objects.bulk_create(kept, ignore_conflicts=True)


def erase_expired_samples(at: datetime, max_rows: int) -> int:
    due = ShadowSample.objects.filter(erase_at__range=(EARLIEST, at)).values_list("pk", flat=True)
    return ShadowSample.objects.filter(pk__in=ids).delete()[0] if (ids := list(due[:max_rows])) else 0

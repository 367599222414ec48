"""The job that adds audit events and ended calls to the audit chain, and counts, logs and traces each call once."""

import contextlib
import time
from typing import Self

from django.conf import settings
from django.db import connection, transaction
from django.db.models import QuerySet

from policies.models import AuditEvent
from skills_app.audit.chain import HASHED_COLUMNS, NewLinks, lock_head
from skills_app.infra.rows import Row, select_rows_where
from skills_app.metrics.call_log import log_calls
from skills_app.metrics.chart_totals import group_chart_totals, save_chart_rows, updated_chart_rows
from skills_app.metrics.found_totals import add_found_totals
from skills_app.metrics.gate_totals import group_gate_totals, save_gate_totals
from skills_app.metrics.guarantee_totals import add_guarantee_totals, group_guarantee_totals
from skills_app.models import Call, CallKind, ChainHead

_ROWS_AT_ONCE = 500
_MAX_WAIT_SECONDS, _POLL_SECONDS = 10, 0.05
_UNCHAINED = "sequence IS NULL AND ended_at IS NOT NULL ORDER BY id"


class RetiredKeyError(Exception):
    """The secret key was rotated while this process ran, so the process must chain nothing."""


def unchained_calls() -> QuerySet[Call]:
    return Call.objects.filter(sequence=None, ended_at__isnull=False).order_by("id")


def process_ended_calls() -> bool:
    """Processes a batch of the rows that are not yet in the audit chain. Returns whether it has caught up.

    On PostgreSQL, several workers can do this at once. Each locks a batch of its own, and reads, hashes and counts it.
    They take turns only to number the rows and to store the segment and the totals.
    """
    events = _chain_events() if select_rows_where(AuditEvent, ("sequence",), "sequence IS NULL LIMIT 1") else 0
    calls = _chain_calls() if select_rows_where(Call, ("id",), f"{_UNCHAINED} LIMIT 1") else 0
    return max(events, calls) < _ROWS_AT_ONCE


def count_calls_ended_so_far() -> bool:
    """Returns True once the totals hold every call that has ended by now, or False if that takes too long."""
    deadline, newest = time.monotonic() + _MAX_WAIT_SECONDS, unchained_calls().values_list("id", flat=True).last()
    while newest and unchained_calls().filter(id__lte=newest).exists():
        if time.monotonic() > deadline:
            return False
        if process_ended_calls():
            time.sleep(_POLL_SECONDS)  # Any calls that are left are in the batches of other workers.
    return True


def _locked_head() -> ChainHead:
    if (head := lock_head()) is None:
        raise RetiredKeyError
    return head


def _chain_events() -> int:
    with _Batch() as batch:
        # A second worker waits here rather than skipping rows, so that events are chained in the order of their ids.
        waiting = AuditEvent.objects.filter(sequence=None).order_by("id").select_for_update(no_key=True)
        events = list(waiting.values(*HASHED_COLUMNS[AuditEvent])[:_ROWS_AT_ONCE])
        links = NewLinks(AuditEvent, events)
        with transaction.atomic(savepoint=False):
            if batch.is_taken(head := _locked_head()):
                return _ROWS_AT_ONCE
            links.append_to(head)
    return len(events)


def _chain_calls() -> int:
    with _Batch() as batch:
        lock = "FOR NO KEY UPDATE SKIP LOCKED" if batch.locks_rows else ""
        calls = select_rows_where(Call, HASHED_COLUMNS[Call], f"{_UNCHAINED} LIMIT {_ROWS_AT_ONCE} {lock}")
        if not calls:
            return 0
        links = NewLinks(Call, sorted(calls, key=lambda call: call["id"].int))
        counted = [call for call in links.rows if call["kind"] == CallKind.CALL]
        gate_totals, chart_totals = group_gate_totals(counted), group_chart_totals(counted)
        guarantee_totals = group_guarantee_totals(counted)
        # SQLite's lock blocks every call, so there the new rows of totals are also made before it is taken.
        chart_rows = None if batch.locks_rows else updated_chart_rows(chart_totals)
        with transaction.atomic(savepoint=False):
            if batch.is_taken(head := _locked_head()):
                return _ROWS_AT_ONCE
            links.append_to(head)
            save_gate_totals(gate_totals)
            add_found_totals(counted)
            add_guarantee_totals(guarantee_totals)
            save_chart_rows(chart_rows or updated_chart_rows(chart_totals))
    _log_and_trace(links.rows)
    return len(calls)


class _Batch(contextlib.ExitStack):
    """Keeps two jobs from chaining the same rows: by row locks on PostgreSQL, and by watching the head on SQLite."""

    def __enter__(self) -> Self:
        self.locks_rows = connection.features.has_select_for_update
        if self.locks_rows:
            self.enter_context(transaction.atomic())
        else:
            self._head = str(ChainHead.objects.first() or ChainHead())
        return self

    def is_taken(self, locked: ChainHead) -> bool:
        return not self.locks_rows and str(locked) != self._head


def _log_and_trace(calls: list[Row]) -> None:
    log_calls(calls)
    if settings.EXPORTS_SPANS:
        from skills_app.metrics.spans import export_spans

        export_spans(calls)

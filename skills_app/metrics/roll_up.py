"""Seals events and ended calls into the audit chain, and then counts, logs and traces each call, once."""

from operator import itemgetter

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from policies.models import AuditEvent
from skills_app.audit.chain import COVERED, ChainExtension, lock_head
from skills_app.infra.rows import Row, insert_rows, select_rows_where
from skills_app.metrics.call_log import log_calls
from skills_app.metrics.chart_totals import updated_chart_rows
from skills_app.metrics.gate_totals import group_gate_totals, save_gate_totals
from skills_app.models import Call, CallKind, ChartTotals

_ROWS_AT_ONCE = 500
_MAX_ROUNDS = 40


def unchained_calls() -> QuerySet[Call]:
    return Call.objects.filter(sequence=None, ended_at__isnull=False).order_by("id")


def roll_up() -> bool:
    """Returns whether it has caught up."""
    events = AuditEvent.objects.filter(sequence=None).order_by("id").values(*COVERED[AuditEvent])
    if not _first_unchained(("id",), 1) and not events.exists():
        return True
    for _ in range(_MAX_ROUNDS):
        extension = ChainExtension()
        new_events, new_calls = list(events[:_ROWS_AT_ONCE]), _first_unchained(COVERED[Call], _ROWS_AT_ONCE)
        extension.add(AuditEvent, new_events)
        sealed = extension.add(Call, new_calls)
        counted = [call for call in sealed if call["kind"] == CallKind.CALL]
        # Read before the lock. Another job that changed them meanwhile has moved the head too.
        groups, tallies = group_gate_totals(counted), updated_chart_rows(counted)
        with transaction.atomic():
            if (head := lock_head()) is None:
                return False
            if not extension.save(head):
                continue
            save_gate_totals(groups)
            insert_rows(ChartTotals, tallies, replacing=("calls", "failures", "invalid", "figures"))
        _publish(sealed)
        if max(len(new_events), len(new_calls)) < _ROWS_AT_ONCE:
            return True
    return False


def _first_unchained(columns: tuple[str, ...], most: int) -> list[Row]:
    rows = select_rows_where(Call, columns, f"sequence IS NULL AND ended_at IS NOT NULL ORDER BY id LIMIT {most}")
    return sorted(rows, key=itemgetter("id"))


def _publish(calls: list[Row]) -> None:
    log_calls(calls)
    if settings.EXPORTS_SPANS:
        from skills_app.metrics.spans import export_spans

        export_spans(calls)

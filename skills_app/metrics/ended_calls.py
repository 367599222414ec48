"""The job that adds audit events and ended calls to the audit chain, and counts, logs and traces each call once."""

from operator import itemgetter

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from policies.models import AuditEvent
from skills_app.audit.chain import HASHED_COLUMNS, ChainExtension, lock_head
from skills_app.infra.rows import Row, insert_rows, select_rows_where
from skills_app.metrics.call_log import log_calls
from skills_app.metrics.chart_totals import updated_chart_rows
from skills_app.metrics.gate_totals import group_gate_totals, save_gate_totals
from skills_app.models import Call, CallKind, ChartTotals

_ROWS_AT_ONCE = 500
_MAX_ROUNDS = 40


def unchained_calls() -> QuerySet[Call]:
    return Call.objects.filter(sequence=None, ended_at__isnull=False).order_by("id")


def process_ended_calls() -> bool:
    """Processes the rows that are not yet in the audit chain, in batches. Returns whether it has caught up."""
    events = AuditEvent.objects.filter(sequence=None).order_by("id").values(*HASHED_COLUMNS[AuditEvent])
    if not _first_unchained(("id",), 1) and not events.exists():
        return True
    for _ in range(_MAX_ROUNDS):
        extension = ChainExtension()
        new_events, new_calls = list(events[:_ROWS_AT_ONCE]), _first_unchained(HASHED_COLUMNS[Call], _ROWS_AT_ONCE)
        extension.add(AuditEvent, new_events)
        chained = extension.add(Call, new_calls)
        counted = [call for call in chained if call["kind"] == CallKind.CALL]
        # These are computed before the lock. If another job changes the totals, it moves the head and this retries.
        groups, chart_rows = group_gate_totals(counted), updated_chart_rows(counted)
        with transaction.atomic():
            if (head := lock_head()) is None:
                return False
            if not extension.save(head):
                continue
            save_gate_totals(groups)
            insert_rows(ChartTotals, chart_rows, replacing=("calls", "failures", "invalid", "figures"))
        _log_and_trace(chained)
        if max(len(new_events), len(new_calls)) < _ROWS_AT_ONCE:
            return True
    return False


def _first_unchained(columns: tuple[str, ...], max_rows: int) -> list[Row]:
    rows = select_rows_where(Call, columns, f"sequence IS NULL AND ended_at IS NOT NULL ORDER BY id LIMIT {max_rows}")
    return sorted(rows, key=itemgetter("id"))


def _log_and_trace(calls: list[Row]) -> None:
    log_calls(calls)
    if settings.EXPORTS_SPANS:
        from skills_app.metrics.spans import export_spans

        export_spans(calls)

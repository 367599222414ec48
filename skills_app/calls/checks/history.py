"""Reads a rule's `history` variable. A context with many calls is counted once, and after that only its new calls are.

The totals are kept in this process's memory. They hold only calls that can no longer change.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import Count, Max, QuerySet

from skills_app.calls.checks.rule_variables import History
from skills_app.calls.live import LiveCall, now
from skills_app.calls.ownership import IN_HISTORY, archived_in_context, has_default_context, history_start, own_context
from skills_app.calls.snapshot.entries import Snapshot
from skills_app.models import Call
from skills_app.models.calls import UNSETTLED

_GROUPED_BY = ("skill_name", "skill_version", "state", "found")
_FEW_CALLS = 50
_MAX_CONTEXTS = 10_000
# Each of these ids is a parameter of a query, and SQLite allows 32,766.
_MAX_LEFT_OUT = 15_000
# A call that ends at admission is stored within 4 s or never. Any other call is stored before it ends.
_STORED_WITHIN = timedelta(seconds=6)
_UPDATE_EVERY = timedelta(seconds=2)
# Counting again drops the calls that have been removed from the database.
_RECOUNT_EVERY = timedelta(hours=1)
_MAX_TRIES = 3

# A skill, a version, a state and the kinds found, with the time of the last such call and their number.
_Count = tuple[str, str, str, str | None, datetime, int]


@dataclass(frozen=True)
class _ContextTotals:
    """The calls that ended from `start` until before `end`, in the groups of `_GROUPED_BY`. Threads share these."""

    start: datetime
    end: datetime
    calls: Counter[tuple[Any, ...]] = field(default_factory=Counter)
    last_at: dict[tuple[Any, ...], datetime] = field(default_factory=dict)
    # The calls that could still change when the others were counted, because they were unfinished or unsettled.
    left_out: tuple[UUID, ...] = ()
    made_at: datetime = field(default_factory=now)
    # The archived calls of that time. If more are archived, these totals would count them a second time.
    archived: tuple[_Count, ...] = ()


_totals: dict[tuple[int | None, str, str], _ContextTotals] = {}


def read_history(snapshot: Snapshot, call: LiveCall) -> list[dict[str, Any]]:
    """Reads the archived calls last, so none is missed. If they have changed, it counts again so none counts twice."""
    totals = _totals.get((call.agent_id, call.user_id, call.context_id))
    archived = totals.archived if totals else ()
    for _ in range(_MAX_TRIES):
        history, assumed = _read_unarchived(snapshot, call, archived), archived
        if (archived := _read_archived(call)) == assumed:
            break
    for row in archived:
        history.add(*row)
    return history.summaries()


def _read_archived(call: LiveCall) -> tuple[_Count, ...]:
    if has_default_context(call):
        return ()
    return tuple(sorted(archived_in_context(call).values_list(*_GROUPED_BY, "last_at", "calls")))


def _read_unarchived(snapshot: Snapshot, call: LiveCall, archived: tuple[_Count, ...]) -> History:
    history, key, start = History(snapshot), (call.agent_id, call.user_id, call.context_id), history_start(call)
    if (totals := _totals.get(key)) is None:
        if len(rows := _first_calls(call)) <= _FEW_CALLS:
            for pk, counts, ended_at, *row in rows:
                if counts and pk != call.id and (ended_at is None or ended_at >= start):
                    history.add(*row)
            return history
        if len(_totals) >= _MAX_CONTEXTS:
            _totals.clear()
    if totals is None or totals.archived != archived or now() - totals.made_at > _RECOUNT_EVERY:
        totals = _ContextTotals(start, start, archived=archived)
    if start > totals.start or now() - _STORED_WITHIN - totals.end > _UPDATE_EVERY:
        totals = _totals[key] = _with_newer(_without_older(totals, call, start), call)
    for group, count in totals.calls.items():
        name, number, state, found = group
        history.add(name, number, state, found, totals.last_at[group], count)
    for row in _count(_not_in(totals, call, start), without=(call.id,)):
        history.add(*row)
    return history


def _first_calls(call: LiveCall) -> list[Any]:
    """Returns all of a context's calls if it has few. Otherwise it returns one more than `_FEW_CALLS`."""
    columns: tuple[Any, ...] = ("pk", IN_HISTORY, "ended_at", *_GROUPED_BY, "created_at")
    first, second = (calls.order_by().values_list(*columns) for calls in own_context(call))
    return list(first.union(second, all=True)[: _FEW_CALLS + 1])


def _between(call: LiveCall, start: datetime, end: datetime) -> list[QuerySet[Call]]:
    return [calls.filter(ended_at__gte=start, ended_at__lt=end) for calls in own_context(call)] if start < end else []


def _unfinished(call: LiveCall) -> list[QuerySet[Call]]:
    return [calls.filter(ended_at=None) for calls in own_context(call)]


def _left_out(totals: _ContextTotals) -> list[QuerySet[Call]]:
    calls = Call.objects.filter(pk__in=totals.left_out, ended_at__gte=totals.start, ended_at__lt=totals.end)
    return [calls] if totals.left_out else []


def _not_in(totals: _ContextTotals, call: LiveCall, start: datetime) -> list[QuerySet[Call]]:
    newer = [calls.filter(ended_at__gte=totals.end) for calls in own_context(call)]
    return [*_between(call, start, totals.start), *_left_out(totals), *newer, *_unfinished(call)]


def _in_one_query(parts: list[QuerySet[Call]]) -> QuerySet[Call]:
    """With several queries, a call that ends between two would be missed or counted twice. An OR uses no index."""
    first, *others = (calls.order_by().values("pk") for calls in parts)
    return Call.objects.filter(pk__in=first.union(*others, all=True)).order_by()


def _count(parts: list[QuerySet[Call]], without: tuple[UUID, ...]) -> list[_Count]:
    if not parts:
        return []
    groups = _in_one_query(parts).filter(IN_HISTORY).exclude(pk__in=without).values_list(*_GROUPED_BY)
    return list(groups.annotate(last=Max("created_at"), calls=Count("*")))


def _without_older(totals: _ContextTotals, call: LiveCall, start: datetime) -> _ContextTotals:
    """Subtracts the calls that ended before `start`, which have left a default context's history."""
    if start >= totals.end:
        return replace(totals, start=start, end=start, calls=Counter(), left_out=())
    older = _count(_between(call, totals.start, start), without=totals.left_out)
    calls = totals.calls - Counter({tuple(group): count for *group, _, count in older})
    return replace(totals, start=max(start, totals.start), calls=calls)


def _with_newer(totals: _ContextTotals, call: LiveCall) -> _ContextTotals:
    if (end := now() - _STORED_WITHIN) <= totals.end:
        return totals
    ended = [*_left_out(totals), *_between(call, totals.end, end)]
    # A worker may store a result long after the call's end, so no unfinished call is counted by the next query.
    changing = _in_one_query([*_unfinished(call), *(calls.filter(UNSETTLED) for calls in ended)])
    if len(left_out := tuple(changing.values_list("pk", flat=True))) > _MAX_LEFT_OUT:
        return totals
    calls, last_at = totals.calls.copy(), totals.last_at.copy()
    for *columns, last, count in _count(ended, without=left_out):
        calls[group := tuple(columns)] += count
        last_at[group] = max(last, last_at.get(group, last))
    return replace(totals, end=end, calls=calls, last_at=last_at, left_out=left_out)

"""Filters for the records of calls. Each is written so that the database can use an index."""

from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from policies.models import Account
from skills_app.formats.jsontext import to_json
from skills_app.infra.ids import first_id_at
from skills_app.models import Call, CallState
from skills_app.models.calls import FAILED, FELL_BACK
from skills_app.stats.totals import DEGRADED

# A call's id contains a time, which differs slightly from its `created_at`.
_LEEWAY = timedelta(seconds=1)


def of_agent(name: str) -> Q:
    return Q(agent=Account.objects.filter(name=name).values_list("pk", flat=True).first() or 0)


def with_error(code: str) -> Q:
    return FAILED & Q(error_code=code)


def with_error_type(code: str) -> Q:
    """Matches errors as charts and metrics count them: any call that used a fallback counts as DEGRADED."""
    return FELL_BACK if code == DEGRADED else with_error(code) & Q(fallback={})


def in_state(state: str) -> Q:
    if state in (CallState.QUEUED, CallState.RUNNING):
        return Q(pk__in=Call.objects.filter(lease_until__isnull=False, state=state).order_by().values("pk"))
    return Q(state=state)


def since(moment: datetime) -> Q:
    return Q(pk__gte=first_id_at(moment - _LEEWAY), created_at__gte=moment)


def until(moment: datetime) -> Q:
    return Q(pk__lt=first_id_at(moment + _LEEWAY), created_at__lt=moment)


def with_rule_decision(calls: QuerySet[Call], rule: str) -> QuerySet[Call]:
    """Keeps the calls that a rule decided on. It searches text, since SQLite cannot look up a non-ASCII JSON key."""
    return calls.alias(rules_text=Cast("rules", TextField())).filter(rules_text__contains=f"{to_json(rule)}:")


def _with_id(term: str) -> Q:
    try:
        return Q(pk=UUID(term))
    except ValueError:
        return Q(pk__in=[])


def search_calls(calls: QuerySet[Call], term: str) -> QuerySet[Call]:
    """Searches several columns. It tries each index first, since an OR of them all is read in full to be sorted."""
    by_column = Q(context_id=term), Q(user_id=term), Q(skill_name=term)
    searches = _with_id(term), *by_column, of_agent(term), with_error(term)
    found = [search for search in searches if Call.objects.filter(search).exists()]
    return calls.filter(Q(*found, _connector=Q.OR)) if found else calls.none()

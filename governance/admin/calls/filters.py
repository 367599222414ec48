from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from governance.templatetags.skillward import local_time
from policies.models import Rule
from skills_app.calls.history import filters
from skills_app.models import Call, CallKind, CallState

_MAX_CALLS_SEARCHED = 100_000
_RECENT = {1: _("The last hour"), 24: _("The last day"), 7 * 24: _("The last week")}


class _Filter(admin.SimpleListFilter):
    """A filter that also accepts a value outside its choices. With no choices, it shows only if the URL sets it."""

    def menu_choices(self) -> dict[str, Any]:
        return {}

    def label_of(self, value: str) -> str:
        return value

    def condition(self, value: str) -> Q:
        return Q((str(self.parameter_name), value))

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        choices = self.menu_choices()
        given = {value: self.label_of(value)} if (value := self.value()) and value not in choices else {}
        return list((given | choices).items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Call]) -> QuerySet[Call]:
        return queryset.filter(self.condition(value)) if (value := self.value()) else queryset


def _filter(name: str, title: Any, condition: Callable[[str], Q] | None = None, choices: Any = ()) -> type[_Filter]:
    members = {"parameter_name": name, "title": title, "menu_choices": staticmethod(lambda: dict(choices))}
    return type(name, (_Filter,), members | ({"condition": staticmethod(condition)} if condition else {}))


def _parse_time(seconds: str) -> datetime:
    if not (seconds.isdecimal() and len(seconds) <= 11):
        raise IncorrectLookupParameters(seconds)
    return datetime.fromtimestamp(int(seconds), UTC)


class _UntilFilter(_Filter):
    title, parameter_name = _("until"), "until"

    def label_of(self, value: str) -> str:
        return local_time(_parse_time(value))

    def condition(self, value: str) -> Q:
        return filters.until(_parse_time(value))


class _SinceFilter(_UntilFilter):
    title, parameter_name = _("since"), "since"

    def menu_choices(self) -> dict[str, Any]:
        return {f"{(timezone.now() - timedelta(hours=hours)).timestamp():.0f}": name for hours, name in _RECENT.items()}

    def condition(self, value: str) -> Q:
        return filters.since(_parse_time(value))


class _RuleFilter(_Filter):
    title, parameter_name = _("rule"), "rule"

    def menu_choices(self) -> dict[str, Any]:
        return dict(Rule.objects.values_list("name", "name"))

    def queryset(self, request: HttpRequest, queryset: QuerySet[Call]) -> QuerySet[Call]:
        if not (rule := self.value()):
            return queryset
        # No index covers rules, so this filter is last in FILTERS and searches only the latest calls.
        too_old = queryset.values_list("pk", flat=True)[_MAX_CALLS_SEARCHED:].first()
        if too_old:
            note = _("A rule is looked for in the latest %(count)s calls that the other filters leave.")
            messages.info(request, note % {"count": f"{_MAX_CALLS_SEARCHED:,}"})
        return filters.with_rule_decision(queryset.filter(pk__gt=too_old) if too_old else queryset, rule)


FILTERS = [
    _filter("state", _("state"), filters.in_state, CallState.choices),
    _filter("kind", _("kind"), choices=CallKind.choices),
    _SinceFilter,
    _UntilFilter,
    _filter("skill_name", _("skill")),
    _filter("skill_version", _("version")),
    _filter("agent_name", _("agent"), filters.of_agent),
    _filter("user_id", _("end user")),
    _filter("context_id", _("context")),
    _filter("error_type", _("error"), filters.with_error_type),
    _RuleFilter,
]

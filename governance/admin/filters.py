"""The list filters that several features share. `list.html` draws each as a menu."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from governance.templatetags.skillward import local_time, word
from skills_app.infra import clock

_RECENT = {1: _("The last hour"), 24: _("The last day"), 7 * 24: _("The last week")}


class MenuFilter(admin.SimpleListFilter):
    """A filter that also accepts a value outside its choices. With no choices, it shows only if the URL sets it."""

    # The type of an input above the choices, such as "search" or "date", in which any value can be given.
    input_type = ""

    def menu_choices(self) -> dict[str, Any]:
        return {}

    def label_of(self, value: str) -> str:
        return value

    def condition(self, value: str) -> Q:
        return Q((str(self.parameter_name), value))

    def has_output(self) -> bool:
        return bool(self.input_type) or super().has_output()

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        choices = self.menu_choices()
        given = {value: self.label_of(value)} if (value := self.value()) and value not in choices else {}
        return list((given | choices).items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(self.condition(value)) if (value := self.value()) else queryset


def value_filter(lookup: str, label: Any, values: Iterable[str]) -> type[MenuFilter]:
    """Returns a list filter for a column without `choices`. Each value is translated to make its label."""

    class Filter(MenuFilter):
        title, parameter_name = label, lookup

        def menu_choices(self) -> dict[str, Any]:
            return {value: word(value) for value in values}

    return Filter


class _TimeLimit(MenuFilter):
    """Takes a date in the reader's time zone, or the seconds since 1970, which the charts' links use."""

    input_type = "date"
    # What is added to a date. The range ends after its last day.
    days_added = 0

    def label_of(self, value: str) -> str:
        return local_time(self.moment(value)) if value.isdecimal() else value

    def moment(self, value: str) -> datetime:
        try:
            if value.isdecimal():
                moment = datetime.fromtimestamp(int(value), UTC)
            else:
                moment = timezone.make_aware(
                    datetime.combine(date.fromisoformat(value) + timedelta(self.days_added), time())
                )
        except (ValueError, OverflowError, OSError):
            raise IncorrectLookupParameters(value) from None
        return min(max(moment, datetime(1970, 1, 1, 0, 1, tzinfo=UTC)), datetime(9000, 1, 1, tzinfo=UTC))


class SinceFilter(_TimeLimit):
    title, parameter_name = _("since"), "since"

    def menu_choices(self) -> dict[str, Any]:
        return {f"{(clock.now() - timedelta(hours=hours)).timestamp():.0f}": name for hours, name in _RECENT.items()}


class UntilFilter(_TimeLimit):
    title, parameter_name, days_added = _("until"), "until", 1

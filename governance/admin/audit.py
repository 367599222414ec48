import json
from functools import cached_property
from itertools import product
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IContains
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin, time_column
from governance.admin.filters import MenuFilter, SinceFilter, UntilFilter
from governance.downloads import records_download
from governance.templatetags.skillward import actor_name
from policies.models import AuditEvent
from policies.roles import RolePermission
from skills_app.audit.renames import rule_events

_MAX_PAGES = 2000


class _UncountedPaginator(Paginator):
    """A paginator that avoids a full COUNT. It counts only far enough to know whether another page follows."""

    is_uncounted = True
    wanted_page = 1

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return len(rows.values_list("pk")[: self.wanted_page * self.per_page + 1])


class ExportingAdmin(PageAdmin):
    """The base for tables with millions of rows. It adds exports, and never counts or lists all the rows."""

    list_max_show_all = 0
    downloads = {"csv": _("Export as CSV"), "jsonl": _("Export as JSON Lines")}
    download_permission = RolePermission.READ_AUDIT_LOG

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Paginator:
        paginator, page = _UncountedPaginator(queryset, per_page), request.GET.get("p", "")
        paginator.wanted_page = min(int(page), _MAX_PAGES) if page.isdecimal() and len(page) < 9 else 1
        return paginator

    def download(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        """Exports the rows that the list shows with the same search and filters, from all of its pages."""
        query = request.GET.copy()
        query.pop("p", None)
        request.GET = query  # type: ignore[assignment]
        try:
            return records_download(self.get_changelist_instance(request).queryset, file_format)
        except IncorrectLookupParameters:
            raise BadRequest from None


class _EventsSince(SinceFilter):
    def condition(self, value: str) -> Q:
        return Q(at__gte=self.moment(value))


class _EventsUntil(UntilFilter):
    def condition(self, value: str) -> Q:
        return Q(at__lt=self.moment(value))


class _RuleEvents(MenuFilter):
    title, parameter_name = _("rule"), "rule"

    def condition(self, value: str) -> Q:
        return rule_events(value)


@admin.register(AuditEvent)
class AuditEventAdmin(ExportingAdmin):
    row_template = "admin/skillward/auditevent.html"
    permission = RolePermission.READ_AUDIT_LOG
    empty_hint = _("Every change that a person makes is recorded here.")
    list_display = [time_column("at", _("time")), "by", "action", "target", "reason"]
    list_filter = [_EventsSince, _EventsUntil, "action", _RuleEvents]
    search_fields = ["target"]
    search_help_text = _("An account, a skill, or any word in an event")
    sortable_by = ()

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> tuple[Any, bool]:
        for word in search_term.split():
            found = Q(actor__icontains=word) | Q(target__icontains=word) | Q(reason__icontains=word)
            # SQLite stores JSON with escapes in place of characters outside ASCII, and PostgreSQL without.
            for column, text in product(("before", "after"), {word, json.dumps(word)[1:-1]}):
                found |= Q(IContains(Cast(column, TextField()), text))
            queryset = queryset.filter(found)
        return queryset, False

    @admin.display(description=_("actor"))
    def by(self, event: AuditEvent) -> str:
        return actor_name(event.actor)

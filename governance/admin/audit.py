from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from governance.downloads import records_download
from governance.templatetags.skillward import local_time
from policies.models import AuditEvent
from policies.roles import RolePermission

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
    downloads = {"csv": _("Export all as CSV"), "jsonl": _("Export all as JSON Lines")}
    download_permission = RolePermission.READ_AUDIT_LOG

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Paginator:
        paginator, page = _UncountedPaginator(queryset, per_page), request.GET.get("p", "")
        paginator.wanted_page = min(int(page), _MAX_PAGES) if page.isdecimal() and len(page) < 9 else 1
        return paginator

    def download(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        return records_download(self.get_queryset(request), file_format)


@admin.register(AuditEvent)
class AuditEventAdmin(ExportingAdmin):
    row_template = "admin/skillward/auditevent.html"
    permission = RolePermission.READ_AUDIT_LOG
    empty_hint = _("Every change that a person makes is recorded here.")
    list_display = ["time", "actor", "action", "target", "reason"]
    list_filter = ["at", "action"]
    search_fields = ["actor", "target", "reason"]

    @admin.display(description=_("time"), ordering="id")
    def time(self, event: AuditEvent) -> str:
        return local_time(event.at)

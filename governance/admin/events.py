from django.contrib import admin
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext_lazy as _

from governance.admin.screen import Screen
from governance.downloads import records_download
from governance.templatetags.skillward import moment
from policies.models import AuditEvent
from policies.roles import Power


class ExportingScreen(Screen):
    downloads = {"csv": _("Export all as CSV"), "jsonl": _("Export all as JSON Lines")}
    download_power = Power.READ_AUDIT_LOG

    def download(self, request: HttpRequest, form: str) -> HttpResponseBase:
        return records_download(self.get_queryset(request), form)


@admin.register(AuditEvent)
class EventScreen(ExportingScreen):
    power = Power.READ_AUDIT_LOG
    list_display = ["time", "actor", "action", "target", "reason"]
    list_filter = ["at", "action"]
    search_fields = ["actor", "target", "reason"]

    @admin.display(description=_("time"), ordering="id")
    def time(self, event: AuditEvent) -> str:
        return moment(event.at)

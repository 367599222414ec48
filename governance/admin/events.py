from django.contrib import admin
from django.utils.translation import gettext_lazy as _

from governance.admin.screen import Screen
from governance.templatetags.skillward import moment
from policies.models import AuditEvent
from policies.roles import Power


@admin.register(AuditEvent)
class EventScreen(Screen):
    power = Power.READ_AUDIT_LOG
    list_display = ["time", "actor", "action", "target", "reason"]
    list_filter = ["at", "action"]
    search_fields = ["actor", "target", "reason"]

    @admin.display(description=_("time"), ordering="id")
    def time(self, event: AuditEvent) -> str:
        return moment(event.at)

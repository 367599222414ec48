from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin, time_column
from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done
from governance.templatetags.skillward import connection_badge
from policies.models import Connection
from policies.roles import RolePermission
from skills_app.access.actions.connections import remove_connection


class RemoveConnectionForm(ActionForm):
    title = submit = _("Disconnect")
    intro = _("Its tokens are removed, and revoked if the provider can do that. The user can connect again.")
    tone = "bad"
    permission = RolePermission.REMOVE_CONNECTIONS

    reason = reason_field(required=False)

    def perform(self) -> Done:
        row = self.subject
        remove_connection(actor=self.actor, user_id=row.user_id, provider=row.provider.name, **self.cleaned_data)
        return Done(_("The connection is removed."), reverse("admin:policies_connection_changelist"))


@admin.register(Connection)
class ConnectionAdmin(PageAdmin):
    row_template = "admin/skillward/access/connection.html"
    permission = RolePermission.READ_END_USERS
    empty_hint = _("A connection appears here when a user connects their own account at a provider.")
    list_display = ["user_id", "provider", "state", "scope_list", time_column("connected_at", _("connected"))]
    list_filter = ["provider"]
    linked_filters = ("user_id", "provider__id")
    search_fields = ["user_id"]
    forms = {"remove": RemoveConnectionForm}
    buttons = ("remove",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Connection]:
        return Connection.objects.select_related("provider")

    def state_of(self, row: Connection) -> Any:
        return row.connected_at

    @admin.display(description=_("state"))
    def state(self, connection: Connection) -> str:
        return connection_badge(connection)

    @admin.display(description=_("scopes"))
    def scope_list(self, connection: Connection) -> str:
        return " ".join(connection.scopes)

import time
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin, time_column
from governance.admin.fields import NamesField
from governance.admin.forms import ActionForm, Done, Shown
from governance.templatetags.skillward import badge, delivery_badge
from policies.models import Account
from policies.roles import RolePermission
from skills_app.alerts.actions import delete_channel, save_channel, test_channel
from skills_app.alerts.channels import SEND_TIMEOUT_SECONDS
from skills_app.messages import joined, msg, translated
from skills_app.models import Alert, AlertKind, Channel, ChannelKind, Delivery, DeliveryState

_KINDS = {kind.value: kind.label for kind in AlertKind if kind != AlertKind.TEST}
_MAX_DELIVERIES = 20


class ChannelForm(ActionForm):
    title = _("Add an alert channel")
    permission = RolePermission.EDIT_CHANNELS

    name = forms.CharField(label=_("Name"), max_length=100)
    kind = forms.ChoiceField(label=_("Kind"), choices=ChannelKind.choices)
    url = forms.CharField(
        label=_("URL"),
        help_text=_(
            "The robot's or the webhook's URL. For email, smtp+tls://USER:PASSWORD@HOST, smtps:// or smtp://. "
            "It is stored encrypted, and never shown again."
        ),
        max_length=2000,
        widget=forms.PasswordInput(attrs={"autocomplete": "off"}),
    )
    sender = forms.CharField(label=_("Sender"), max_length=254, required=False)
    recipients = NamesField(label=_("Recipients"), help_text=_("One address a line."), max_length=5000, required=False)
    alert_kinds = forms.MultipleChoiceField(
        label=_("Alert when"), choices=_KINDS, initial=list(_KINDS), widget=forms.CheckboxSelectMultiple
    )
    language = forms.ChoiceField(label=_("Language"), choices=settings.LANGUAGES, initial=get_language)
    enabled = forms.BooleanField(label=_("Enabled"), initial=True, required=False)

    def perform(self) -> Done | Shown:
        channel = self.subject or Channel()
        secret = save_channel(actor=self.actor, channel=channel, admin_url=self.server_url, **self.cleaned_data)
        if secret:
            return Shown("admin/skillward/alerts/new_channel.html", {"channel": channel, "secret": secret})
        return Done(_("The channel is saved."), channel)


class EditChannelForm(ChannelForm):
    title = _("Edit")

    def prepare(self) -> None:
        self.initial = {name: getattr(self.subject, name) for name in self.fields if name != "url"}
        self.fields["kind"].disabled = True
        self.fields["url"].required, self.fields["url"].help_text = False, _("Leave it empty to keep the present one.")


class SendTestForm(ActionForm):
    title = _("Send a test")
    tone = "primary"
    inline = True
    is_change = False
    permission = RolePermission.EDIT_CHANNELS

    def perform(self) -> Done:
        delivery = test_channel(actor=self.actor, channel=self.subject)
        deadline = time.monotonic() + 2 * SEND_TIMEOUT_SECONDS
        while delivery.state == DeliveryState.PENDING and time.monotonic() < deadline:
            time.sleep(0.2)
            delivery = Delivery.objects.filter(pk=delivery.pk).first() or delivery
        if delivery.state == DeliveryState.SENT:
            return Done(_("The test is sent."))
        problem = delivery.problem or msg("No worker has taken it yet. Is the scheduler running?")
        return Done("", warning=joined((msg("The test is not sent."), problem)))


class DeleteChannelForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Alerts that it has not been sent yet are dropped.")
    tone = "bad"
    permission = RolePermission.EDIT_CHANNELS

    def perform(self) -> Done:
        delete_channel(actor=self.actor, channel=self.subject)
        return Done(_("The channel is deleted."), reverse("admin:skills_app_channel_changelist"))


@admin.register(Channel)
class ChannelAdmin(PageAdmin):
    row_template = "admin/skillward/alerts/channel.html"
    permission = RolePermission.READ_CHANNELS
    empty_hint = _("An admin adds a WeCom or Slack robot, an email list or a webhook here, and alerts are sent there.")
    list_display = ["name", "kind", "host", "switch", "last_delivery"]
    add_form = ChannelForm
    forms = {"test": SendTestForm, "edit": EditChannelForm, "delete": DeleteChannelForm}
    buttons = ("test", "edit", "delete")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Channel]:
        last = Delivery.objects.filter(channel=OuterRef("pk")).order_by("-alert_id").values("state")[:1]
        return Channel.objects.annotate(last_state=Subquery(last))

    @admin.display(description=_("switch"))
    def switch(self, channel: Channel) -> str:
        return badge(_("on"), "good") if channel.enabled else badge(_("switched off"), "bad")

    @admin.display(description=_("last alert"))
    def last_delivery(self, channel: Any) -> str:
        return delivery_badge(channel.last_state) if channel.last_state else "–"

    def details(self, actor: Account, row: Channel) -> dict[str, Any]:
        return {
            "kinds": [_KINDS[kind] for kind in row.alert_kinds],
            "language": dict(settings.LANGUAGES)[row.language],
            "deliveries": row.deliveries.select_related("alert").order_by("-alert_id")[:_MAX_DELIVERIES],
        }


@admin.register(Alert)
class AlertAdmin(PageAdmin):
    row_template = "admin/skillward/alerts/alert.html"
    empty_hint = _(
        "Breakers, rollbacks, forced releases and whatever waits for a person show here, and go to the alert channels."
    )
    list_display = [time_column("at", _("time")), "headline", "kind", "skill_name"]
    list_filter = ["kind"]
    search_fields = ["skill_name"]

    @admin.display(description=_("title"))
    def headline(self, alert: Alert) -> str:
        return translated(alert.title)

    def details(self, actor: Account, row: Alert) -> dict[str, Any]:
        may_read_channels = actor.may(RolePermission.READ_CHANNELS)
        return {"deliveries": row.deliveries.select_related("channel") if may_read_channels else None}

import contextlib
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done
from governance.admin.screen import Screen, signed_in
from governance.templatetags.skillward import moment, verdict_badge
from policies.models import Account, AuditEvent
from skills_app.actions.failures import settle_call
from skills_app.discovery.records import may_read_payload, may_settle, visible_calls, visible_payload
from skills_app.models import Call, Settlement, Version


class SettleForm(ActionForm):
    title = submit = _("Settle")
    intro = _(
        "Look for this call at the upstream, which got the call's id as Idempotency-Key. Nothing is sent from here. "
        "If it had no effect, the agent may send it again with its own key."
    )
    tone = "primary"

    outcome = forms.ChoiceField(label=_("What happened"), choices=Settlement.choices, widget=forms.RadioSelect)
    comment = forms.CharField(label=_("How you know"), max_length=2000, required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Call) -> bool:
        return may_settle(actor, subject)

    @classmethod
    def applies_to(cls, subject: Call) -> bool:
        return subject.is_unsettled

    def perform(self) -> Done:
        settle_call(actor=self.actor, call_id=self.subject.pk, **self.cleaned_data)
        return Done(_("The call is settled."))


@admin.register(Call)
class CallScreen(Screen):
    list_display = ["time", "skill", "verdict", "kind", "agent_name", "user_id", "context_id", "duration_ms"]
    list_filter = ["state", "kind", "created_at"]
    linked_filters = ("skill_name", "skill_version", "agent_name", "user_id", "context_id", "error_code")
    search_fields = ["context_id"]
    search_help_text = _("A whole call id, context, user, agent, skill or error code")
    sortable_by = ()
    forms = {"settle": SettleForm}
    buttons = ("settle",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return visible_calls(signed_in(request))

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Call], search_term: str) -> tuple[Any, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        with contextlib.suppress(ValueError):
            if (by_id := queryset.filter(pk=UUID(term))).exists():
                return by_id, False
        return queryset.filter(Q(*((column, term) for column in self.linked_filters), _connector=Q.OR)), False

    @admin.display(description=_("time"))
    def time(self, call: Call) -> str:
        return moment(call.created_at)

    @admin.display(description=_("skill"))
    def skill(self, call: Call) -> str:
        return f"{call.skill_name}@{call.skill_version}" if call.skill_version else call.skill_name

    @admin.display(description=_("result"))
    def verdict(self, call: Call) -> str:
        return verdict_badge(call)

    def details(self, actor: Account, row: Call) -> dict[str, Any]:
        return {
            "version": Version.objects.filter(skill__name=row.skill_name, digest=row.digest).first(),
            "fallback_calls": Call.objects.filter(parent=row),
            "settled": row.settlement and AuditEvent.objects.filter(target=str(row), action="call.settled").first(),
            "consumed": row.consumed_resources.items(),
            "may_read_payload": may_read_payload(actor, row),
            "payload": visible_payload(actor, row),
        }

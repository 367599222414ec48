from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from governance.admin.audit import ExportingAdmin
from governance.admin.base import signed_in, time_column
from governance.admin.calls.filters import FILTERS
from governance.admin.calls.timeline import context_spans, stage_spans, summary_of
from governance.admin.diagrams import call_diagram
from governance.admin.forms import ActionForm, Done
from governance.admin.releases.shadow_forms import ExampleForm
from governance.templatetags.skillward import child_badge, result_badge
from policies.models import Account, AuditEvent, Rule
from policies.rules import STOPPING_VERDICTS
from skills_app.audit.archive import archived_until, may_be_archived
from skills_app.audit.renames import rule_once_named
from skills_app.calls.history import visibility
from skills_app.calls.history.approvers import Approver
from skills_app.calls.history.filters import search_calls
from skills_app.detection.kinds import FoundKinds
from skills_app.inbox.actions.approvals import decide_call
from skills_app.inbox.actions.settlements import settle_call
from skills_app.messages import translated
from skills_app.models import Call, CallState, ReviewDecision, Settlement, Version
from skills_app.models.holds import all_in_words, holds_of, open_holds

_NEIGHBOURS = 15


class SettleForm(ActionForm):
    title = submit = _("Settle")
    intro = _("Look for this write at its upstream. Nothing is sent from here.")
    template = "admin/skillward/calls/settle.html"
    tone = "primary"

    outcome = forms.ChoiceField(label=_("What happened"), choices=Settlement.choices, widget=forms.RadioSelect)
    comment = forms.CharField(label=_("How you know"), max_length=2000, required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Call) -> bool:
        return visibility.may_settle(actor, subject)

    @classmethod
    def applies_to(cls, subject: Call) -> bool:
        return subject.is_unsettled

    def context(self) -> dict[str, Any]:
        return {"unknown_writes": visibility.unknown_writes([self.subject])[self.subject]}

    def perform(self) -> Done:
        settle_call(actor=self.actor, call_id=self.subject.pk, **self.cleaned_data)
        return Done(_("The call is settled."))


class DecideCallForm(ActionForm):
    title, submit = _("Approve or reject"), _("Decide")
    intro = _(
        "Once approved it runs once, with exactly these arguments, if its consent, grant and rules still allow it."
    )
    template = "admin/skillward/calls/decide.html"
    tone = "primary"
    preview_defaults = {"decision": ReviewDecision.APPROVE.value}

    decision = forms.ChoiceField(
        label=_("Decision"),
        choices={ReviewDecision.APPROVE.value: _("Approve"), ReviewDecision.REJECT.value: _("Reject")},
        widget=forms.RadioSelect,
    )
    comment = forms.CharField(
        label=_("Comment"), help_text=_("The agent sees it if you reject."), max_length=2000, required=False
    )

    @classmethod
    def is_allowed(cls, actor: Account, subject: Call) -> bool:
        return Approver(actor, in_browser=True).may_decide(subject)

    @classmethod
    def applies_to(cls, subject: Call) -> bool:
        return subject.is_awaiting

    def prepare(self) -> None:
        self.approver = Approver(self.actor, in_browser=True)

    def warnings(self) -> list[Any]:
        if self.subject.state != CallState.AWAITING_APPROVAL or self.approver.may_approve(self.subject):
            return []
        if self.approver.is_own(self.subject):
            return [_("This is your own call, so you can only reject it.")]
        return [_("Your part is approved already, so you can only reject it.")]

    def context(self) -> dict[str, Any]:
        payload = visibility.input_to_decide(self.subject) if self.subject.is_awaiting else None
        return {"payload": payload, "holds": holds_of(self.subject)}

    def perform(self) -> Done:
        call = decide_call(approver=self.approver, call_id=self.subject.pk, **self.cleaned_data)
        return Done(decision_message(call, self.cleaned_data["decision"]))


def decision_message(call: Call, decision: str) -> str:
    if decision == ReviewDecision.REJECT:
        return _("The call to %(skill)s is rejected.") % {"skill": call.skill_name}
    if holds := open_holds(call):
        facts = {"skill": call.skill_name, "approvers": translated(all_in_words(holds))}
        return _("Your approval is recorded. The call to %(skill)s still waits for %(approvers)s.") % facts
    return _("The call to %(skill)s is approved.") % {"skill": call.skill_name}


def _deciding_rules(call: Call) -> list[tuple[str, str, Rule | None]]:
    """Returns the name, verdict and current row (None if deleted) of each rule that stopped or held the call."""
    deciding = {name: verdict for name, verdict in sorted(call.rules.items()) if verdict in STOPPING_VERDICTS}
    return [(name, verdict, rule_once_named(name, call.created_at)) for name, verdict in deciding.items()]


@admin.register(Call)
class CallAdmin(ExportingAdmin):
    row_template = "admin/skillward/calls/call.html"
    list_before_template = "admin/skillward/calls/above_list.html"
    list_display = [
        time_column("created_at", _("time")),
        "skill",
        "result",
        "kind",
        "agent_name",
        "user_id",
        "context_id",
        "duration_ms",
    ]
    list_filter = FILTERS
    empty_hint = _("Every call that an agent makes is recorded here. Give an agent a key, and see Connect.")
    search_fields = ["context_id"]
    search_help_text = _("A call id, context, user, agent, skill, skill@version or error")
    sortable_by = ()
    forms = {"settle": SettleForm, "decide": DecideCallForm, "example": ExampleForm}
    buttons = ("settle", "decide", "example")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return visibility.visible_calls(signed_in(request))

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Call], search_term: str) -> tuple[Any, bool]:
        return search_calls(queryset, term) if (term := search_term.strip()) else queryset, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        archive = {"archived_until": archived_until(), "archived_id": may_be_archived(request.GET.get("q", "").strip())}
        return super().changelist_view(request, archive | (extra_context or {}))

    def row_page(self, request: HttpRequest, pk: str) -> HttpResponse:
        try:
            return super().row_page(request, pk)
        except Http404:
            if call_id := may_be_archived(pk):  # The list says where to find it.
                return HttpResponseRedirect(reverse("admin:skills_app_call_changelist", query={"q": str(call_id)}))
            raise

    def state_of(self, row: Call) -> Any:
        return row.state, row.settlement, len(row.holds or ())

    @admin.display(description=_("skill"))
    def skill(self, call: Call) -> str:
        name = f"{call.skill_name}@{call.skill_version}" if call.skill_version else call.skill_name
        return format_html("{} {}", name, child_badge(call))

    @admin.display(description=_("result"))
    def result(self, call: Call) -> str:
        return result_badge(call)

    def details(self, actor: Account, row: Call) -> dict[str, Any]:
        version = Version.objects.filter(skill__name=row.skill_name, digest=row.digest).first()
        return {
            "version": version,
            "summary": summary_of(row),
            "deciding_rules": _deciding_rules(row),
            "holds": holds_of(row) if row.holds else [],
            "stages": stage_spans(row),
            "neighbours": context_spans(visibility.neighbouring_calls(row, _NEIGHBOURS)),
            "fallback_calls": Call.objects.filter(parent=row, step=None),
            "diagram": call_diagram(row, version),
            "unknown_writes": visibility.unknown_writes([row])[row],
            "settled": row.settlement and AuditEvent.objects.filter(target=str(row), action="call.settled").first(),
            "verdicts": sorted(row.rules.items()),
            "found": FoundKinds.from_stored(row.found).as_lists(),
            "consumed": row.consumed_resources.items(),
            "may_read_payload": visibility.may_read_payload(actor, row),
            "payload": visibility.visible_payload(actor, row),
        }

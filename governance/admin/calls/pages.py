from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from governance.admin.audit import ExportingAdmin
from governance.admin.base import signed_in
from governance.admin.calls.filters import FILTERS
from governance.admin.calls.timeline import context_spans, stage_spans, summary_of
from governance.admin.forms import ActionForm, Done
from governance.templatetags.skillward import local_time, result_badge
from policies.models import Account, AuditEvent, Rule
from policies.rules import Verdict
from skills_app.calls.history import visibility
from skills_app.calls.history.filters import search_calls
from skills_app.inbox.actions.approvals import decide_call
from skills_app.inbox.actions.settlements import settle_call
from skills_app.models import Call, CallKind, ReviewDecision, Settlement, Version
from skills_app.models.calls import steps_of

_NEIGHBOURS = 15
_STOPPING_VERDICTS = (Verdict.DENIED, Verdict.FAILED, Verdict.THROTTLED, Verdict.OVER_BUDGET, Verdict.HELD)


class SettleForm(ActionForm):
    title = submit = _("Settle")
    intro = _(
        "Look for this write at its upstream. Nothing is sent from here. "
        "If it had no effect, the agent may send it again with its own key."
    )
    template = "admin/skillward/calls/settle.html"
    tone = "primary"

    outcome = forms.ChoiceField(label=_("What happened"), choices=Settlement.choices, widget=forms.RadioSelect)
    comment = forms.CharField(label=_("How you know"), max_length=2000, required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Call) -> bool:
        return visibility.may_decide(actor, subject)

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
        return visibility.may_decide(actor, subject)

    @classmethod
    def applies_to(cls, subject: Call) -> bool:
        return subject.is_awaiting

    def warnings(self) -> list[Any]:
        is_own_call = visibility.is_own_call(self.actor, self.subject)
        return [_("This is your own call, so you can only reject it.")] if is_own_call else []

    def context(self) -> dict[str, Any]:
        names = [name for name, verdict in self.subject.rules.items() if verdict == Verdict.HELD]
        messages = dict(Rule.objects.filter(name__in=names).values_list("name", "message"))
        payload = visibility.visible_payload(self.actor, self.subject) if self.subject.is_awaiting else None
        return {"payload": payload, "held_by": [(name, messages.get(name)) for name in names]}

    def perform(self) -> Done:
        call = decide_call(actor=self.actor, call_id=self.subject.pk, **self.cleaned_data)
        is_approved = self.cleaned_data["decision"] == ReviewDecision.APPROVE
        message = _("The call to %(skill)s is approved.") if is_approved else _("The call to %(skill)s is rejected.")
        return Done(message % {"skill": call.skill_name})


def _steps(call: Call, version: Version | None) -> list[dict[str, Any]]:
    """Returns a workflow's steps in order, including those that the call has not reached."""
    started = [{"number": step.step, "skill": step.skill_name, "call": step} for step in steps_of(call.pk)]
    planned = version.manifest.steps if version and call.kind == CallKind.CALL else []
    numbers = {step["number"] for step in started}
    remaining = [{"number": step.number, "skill": step.skill} for step in planned if step.number not in numbers]
    return sorted([*started, *remaining], key=lambda step: step["number"])


def _deciding_rules(call: Call) -> list[tuple[str, str, Rule | None]]:
    """Returns the name, verdict and current row (None if deleted) of each rule that stopped or held the call."""
    deciding = {name: verdict for name, verdict in sorted(call.rules.items()) if verdict in _STOPPING_VERDICTS}
    rules = Rule.objects.in_bulk(deciding, field_name="name")
    return [(name, verdict, rules.get(name)) for name, verdict in deciding.items()]


@admin.register(Call)
class CallAdmin(ExportingAdmin):
    row_template = "admin/skillward/calls/call.html"
    list_display = ["time", "skill", "result", "kind", "agent_name", "user_id", "context_id", "duration_ms"]
    list_filter = FILTERS
    empty_hint = _("Every call that an agent makes is recorded here. Give an agent a key, and see Connect.")
    search_fields = ["context_id"]
    search_help_text = _("A whole call id, context, user, agent, skill or error code")
    sortable_by = ()
    forms = {"settle": SettleForm, "decide": DecideCallForm}
    buttons = ("settle", "decide")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return visibility.visible_calls(signed_in(request))

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Call], search_term: str) -> tuple[Any, bool]:
        return search_calls(queryset, term) if (term := search_term.strip()) else queryset, False

    @admin.display(description=_("time"))
    def time(self, call: Call) -> str:
        return local_time(call.created_at)

    @admin.display(description=_("skill"))
    def skill(self, call: Call) -> str:
        return f"{call.skill_name}@{call.skill_version}" if call.skill_version else call.skill_name

    @admin.display(description=_("result"))
    def result(self, call: Call) -> str:
        return result_badge(call)

    def details(self, actor: Account, row: Call) -> dict[str, Any]:
        version = Version.objects.filter(skill__name=row.skill_name, digest=row.digest).first()
        return {
            "version": version,
            "summary": summary_of(row),
            "deciding_rules": _deciding_rules(row),
            "stages": stage_spans(row),
            "neighbours": context_spans(visibility.neighbouring_calls(row, _NEIGHBOURS)),
            "fallback_calls": Call.objects.filter(parent=row, step=None),
            "steps": _steps(row, version),
            "unknown_writes": visibility.unknown_writes([row])[row],
            "settled": row.settlement and AuditEvent.objects.filter(target=str(row), action="call.settled").first(),
            "verdicts": sorted(row.rules.items()),
            "consumed": row.consumed_resources.items(),
            "may_read_payload": visibility.may_read_payload(actor, row),
            "payload": visibility.visible_payload(actor, row),
        }

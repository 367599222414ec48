"""The page at /consents, where end users give and revoke their own consents."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_http_methods, require_POST

from governance.admin.fields import NamesField
from governance.me.base import act_once, for_people
from governance.submissions import submit_once
from policies.models import Account
from skills_app.access.actions.consents import give_consent, revoke_consent
from skills_app.access.consents import agents_for, limits_recipients, live_consents, requestable_scopes
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import Caller
from skills_app.errors import SkillwardError
from skills_app.manifests.manifest import CONNECTION_SCOPE
from skills_app.messages import translated

_DAY = 86_400
_DURATIONS = {3600: _("1 hour"), _DAY: _("1 day"), 30 * _DAY: _("30 days"), 365 * _DAY: _("1 year")}


def _in_words(scope: str) -> str:
    if scope.startswith(CONNECTION_SCOPE):
        return _("%(scope)s: your own account at %(name)s") % {
            "scope": scope,
            "name": scope.removeprefix(CONNECTION_SCOPE),
        }
    return scope


class ConsentForm(forms.Form):
    scopes = forms.MultipleChoiceField(
        label=_("It may use"), widget=forms.CheckboxSelectMultiple, error_messages={"required": _("Tick at least one.")}
    )
    expires_in = forms.TypedChoiceField(label=_("For"), choices=_DURATIONS, coerce=int, initial=30 * _DAY)
    recipients = NamesField(
        label=_("People it may write to"),
        help_text=_("One a line. It applies to the skills for which your organisation limits recipients."),
        required=False,
        max_length=4000,
    )

    def __init__(self, agent: Caller, scopes: dict[str, list[str]], **options: Any) -> None:
        super().__init__(auto_id=f"{agent.name.replace('%', '')}-%s", label_suffix="", **options)
        self.agent, self.is_own_client = agent.name, bool(agent.client)
        choices = {scope: f"{_in_words(scope)} ({', '.join(titles)})" for scope, titles in scopes.items()}
        self.fields["scopes"].choices = choices  # type: ignore[attr-defined]
        if not limits_recipients(current_snapshot(), agent):
            del self.fields["recipients"]

    def give(self, person: Account) -> None:
        given = self.cleaned_data
        give_consent(
            actor=person,
            user_id=person.own_user_id,
            agent=self.agent,
            scopes=given["scopes"],
            expires_in=given["expires_in"],
            constraints={"recipients": given["recipients"]} if given.get("recipients") else None,
            is_in_browser=True,
        )


def _consent_forms(request: HttpRequest, person: Account) -> list[ConsentForm]:
    """Returns a form for each agent. A link with `?agent=A&scope=S` shows only A's form, with S ticked."""
    callers = agents_for(snapshot := current_snapshot(), person)
    agents, named_agent = requestable_scopes(snapshot, callers.values()), request.GET.get("agent")
    initial = {"scopes": request.GET.getlist("scope")} if named_agent in agents else {}
    return [
        ConsentForm(
            callers[name], scopes, data=request.POST if request.POST.get("agent") == name else None, initial=initial
        )
        for name, scopes in agents.items()
        if name == named_agent or named_agent not in agents
    ]


def _give_or_revoke(request: HttpRequest, person: Account, agent_forms: list[ConsentForm]) -> bool:
    if "revoke" in request.POST:
        messages.success(request, _revoke(request, person))
        return True
    for form in agent_forms:
        if form.is_valid():
            form.give(person)
            agent = _("your client") if form.is_own_client else form.agent
            messages.success(request, _("Consent is given. You can go back to %(agent)s.") % {"agent": agent})
            return True
    if not any(form.is_bound for form in agent_forms):
        messages.error(request, _("That agent no longer needs any consent."))
    return False


@require_http_methods(["GET", "HEAD", "POST"])
@partial(for_people, login_url="consents_login")
def consents(request: HttpRequest, person: Account) -> HttpResponse:
    if request.method == "POST":
        return submit_once(request, partial(_submit, request, person))
    return _page(request, person, _consent_forms(request, person))


@require_POST
@for_people
def revoke(request: HttpRequest, person: Account) -> HttpResponse:
    return act_once(request, partial(_revoke, request, person))


def _revoke(request: HttpRequest, person: Account) -> str:
    revoked = revoke_consent(actor=person, consent_id=request.POST.get("revoke", "").replace("\0", ""))
    others = live_consents(revoked.user_id).filter(agent=revoked.agent_id)
    if any(set(revoked.scopes) & set(other.scopes) for other in others):
        messages.warning(request, _("Another of your consents still allows some of the same. You can revoke it below."))
    return str(_("The consent is revoked."))


def _submit(request: HttpRequest, person: Account, problem: SkillwardError | None) -> HttpResponse:
    agent_forms = _consent_forms(request, person)
    try:
        if problem:
            raise problem
        if _give_or_revoke(request, person, agent_forms):
            return redirect("consents")
    except SkillwardError as error:
        messages.error(request, translated(error.full_message))
        return _page(request, person, agent_forms, error.status)
    return _page(request, person, agent_forms, 400)


def _page(request: HttpRequest, person: Account, agent_forms: list[ConsentForm], status: int = 200) -> HttpResponse:
    is_asked = len(agent_forms) == 1 and agent_forms[0].agent == request.GET.get("agent")
    context = {"forms": agent_forms, "consents": live_consents(person.own_user_id), "is_asked": is_asked}
    context["is_wrong_link"] = "agent" in request.GET and not is_asked
    return render(request, "me/consents_page.html", context, status=status)

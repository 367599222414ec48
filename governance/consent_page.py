"""The page at /consents, where end users give and revoke their own consents."""

from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from governance.admin.base import signed_in
from governance.admin.fields import NamesField
from governance.submissions import submit_once
from policies.models import Account, Consent, EndUser
from skills_app.access.actions.consents import give_consent, revoke_consent
from skills_app.access.consents import limits_recipients, requestable_scopes
from skills_app.calls.runtime import current_snapshot
from skills_app.errors import SkillwardError
from skills_app.infra import clock
from skills_app.messages import translated

_DAY = 86_400
_DURATIONS = {3600: _("1 hour"), _DAY: _("1 day"), 30 * _DAY: _("30 days"), 365 * _DAY: _("1 year")}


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

    def __init__(self, agent: str, scopes: dict[str, list[str]], **options: Any) -> None:
        super().__init__(auto_id=f"{agent.replace('%', '')}-%s", label_suffix="", **options)
        self.agent = agent
        choices = {scope: f"{scope} ({', '.join(titles)})" for scope, titles in scopes.items()}
        self.fields["scopes"].choices = choices  # type: ignore[attr-defined]
        if not limits_recipients(current_snapshot(), agent):
            del self.fields["recipients"]

    def give(self, person: Account) -> None:
        given = self.cleaned_data
        give_consent(
            actor=person,
            user_id=person.user_id,
            agent=self.agent,
            scopes=given["scopes"],
            expires_in=given["expires_in"],
            constraints={"recipients": given["recipients"]} if given.get("recipients") else None,
        )


def _consent_forms(request: HttpRequest, person: Account) -> list[ConsentForm]:
    """Returns a form for each agent. A link with `?agent=A&scope=S` shows only A's form, with S ticked."""
    agents, named_agent = requestable_scopes(current_snapshot(), person), request.GET.get("agent")
    initial = {"scopes": request.GET.getlist("scope")} if named_agent in agents else {}
    return [
        ConsentForm(name, scopes, data=request.POST if request.POST.get("agent") == name else None, initial=initial)
        for name, scopes in agents.items()
        if name == named_agent or named_agent not in agents
    ]


def _give_or_revoke(request: HttpRequest, person: Account, agent_forms: list[ConsentForm]) -> bool:
    if "revoke" in request.POST:
        revoke_consent(actor=person, consent_id=request.POST["revoke"].replace("\0", ""))
        messages.success(request, _("The consent is revoked."))
        return True
    for form in agent_forms:
        if form.is_valid():
            form.give(person)
            messages.success(request, _("Consent is given. You can go back to %(agent)s.") % {"agent": form.agent})
            return True
    if not any(form.is_bound for form in agent_forms):
        messages.error(request, _("That agent no longer needs any consent."))
    return False


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
@login_required(login_url="consents_login")
def consents(request: HttpRequest) -> HttpResponse:
    person = signed_in(request)
    if not person.is_end_user:
        return render(request, "consents/page.html", status=403)
    # Without the browser's own time zone, which a first page does not know yet, the user's profile has the best one.
    if "time_zone" not in request.COOKIES and (profile := EndUser.objects.filter(user_id=person.user_id).first()):
        timezone.activate(profile.timezone)
    if request.method == "POST":
        return submit_once(request, partial(_submit, request, person))
    return _page(request, person, _consent_forms(request, person))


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
    live = Consent.objects.filter(user_id=person.user_id, revoked_at=None, expires_at__gt=clock.now())
    is_asked = len(agent_forms) == 1 and agent_forms[0].agent == request.GET.get("agent")
    context = {"forms": agent_forms, "consents": live.select_related("agent"), "is_asked": is_asked}
    return render(request, "consents/page.html", context, status=status)

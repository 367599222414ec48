"""The rollout page, which shows each version's status and calls, and the owner's controls."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern, path
from django.utils.html import escape
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from governance.admin.base import PageAdmin, offered_forms, signed_in
from governance.admin.forms import ActionForm
from governance.admin.releases import rollout_forms
from governance.admin.releases.buttons import next_button
from governance.admin.releases.kill_switch import SwitchOffForm, SwitchOnForm
from governance.admin.releases.shadow_forms import IgnoreOrderForm, IgnorePathForm, ShadowForm
from governance.templatetags.skillward import badge, current_versions
from policies.models import Account
from policies.roles import RolePermission
from skills_app.access.grants import agents_that_may_call
from skills_app.calls.runtime import current_runtime
from skills_app.inbox.trouble import trouble_of
from skills_app.infra import clock
from skills_app.messages import translated
from skills_app.models import Ramp, Rollout
from skills_app.releases.next_step import next_step
from skills_app.releases.rollouts import Release, explain_route
from skills_app.releases.shadow_report import read_samples
from skills_app.rights import may_add_examples

_MAX_DRAFTS, _MAX_SAMPLES = 3, 5
_SHADOW_FORMS: dict[str, type[ActionForm]] = {
    "shadow": ShadowForm,
    "ignore": IgnorePathForm,
    "ignore_order": IgnoreOrderForm,
}


class RouteLookupForm(forms.Form):
    user = forms.CharField(label=_("End user's id"), max_length=200, required=False)
    agent = forms.ModelChoiceField(Account.objects.none(), to_field_name="name", required=False, empty_label=_("any"))

    def __init__(self, rollout: Rollout, **options: Any) -> None:
        super().__init__(label_suffix="", **options)
        self._skill = rollout.skill
        agent: Any = self.fields["agent"]
        agent.label, agent.queryset = _("Through agent"), agents_that_may_call(self._skill)

    def answer(self) -> str:
        if not self.is_valid():
            return " ".join(str(error) for errors in self.errors.values() for error in errors)
        if not any(self.cleaned_data.values()):
            return str(_("Type a user's id, or choose an agent that calls with no user."))
        runtime = current_runtime()
        snapshot = runtime.submit(runtime.catalog.current()).result()
        return explain_route(snapshot, self._skill, self.cleaned_data["user"], self.cleaned_data["agent"])


@admin.register(Rollout)
class RolloutAdmin(PageAdmin):
    row_template = "admin/skillward/releases/rollout.html"
    empty_hint = _("Each skill gets a rollout once an author has registered it.")
    list_display = ["name", "versions_now", "ramp"]
    search_fields = ["skill__name", "skill__versions__title"]
    ordering = ["-period"]
    forms = {
        "share": rollout_forms.ShareForm,
        "rollback": rollout_forms.RollbackForm,
        "ramp": rollout_forms.RampForm,
        "drift": rollout_forms.DriftForm,
        "stop_ramp": rollout_forms.StopRampForm,
        "testers": rollout_forms.TestersForm,
        "gate": rollout_forms.GateForm,
        **_SHADOW_FORMS,
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Rollout]:
        ramps = Exists(Ramp.objects.filter(skill=OuterRef("skill")))
        rollouts = Rollout.objects.select_related("skill").prefetch_related("skill__versions__breaker")
        return rollouts.annotate(ramps=ramps)

    @admin.display(description=_("skill"), ordering="skill__name")
    def name(self, rollout: Rollout) -> str:
        return rollout.skill.name

    @admin.display(description=_("versions"))
    def versions_now(self, rollout: Rollout) -> str:
        return current_versions(rollout.skill)

    @admin.display(description=_("state"))
    def ramp(self, rollout: Any) -> str:
        if not rollout.skill.enabled:
            return badge(_("switched off"), "bad")
        return badge(_("ramp running"), "info") if rollout.ramps else ""

    def get_urls(self) -> list[URLPattern]:
        live = path("<str:pk>/live/", self.admin_site.admin_view(require_safe(self.live)))
        route = path("<str:pk>/route/", self.admin_site.admin_view(require_safe(self.route)))
        return [live, route, *super().get_urls()]

    def state_of(self, row: Rollout) -> Any:
        # The settings are left out, so that a colleague's change to the gate does not hold up a rollback.
        return [version.number for version in row.skill.active_versions()]

    def details(self, actor: Account, row: Rollout) -> dict[str, Any]:
        switches = offered_forms({"kill": SwitchOffForm, "revive": SwitchOnForm}, actor, row.skill)
        context = {**_live_context(actor, row), "switches": switches.values(), "lookup": RouteLookupForm(row)}
        release, samples = context["release"], None
        if release.staging and release.shadow and actor.may(RolePermission.READ_PAYLOADS):
            samples = read_samples(release.staging, release.shadow, _MAX_SAMPLES)
        return context | {"samples": samples, "may_add_examples": bool(samples) and may_add_examples(actor, row.skill)}

    def live(self, request: HttpRequest, pk: str) -> HttpResponse:
        """Renders the parts that the page polls. `?seen=` is the rollout's state when its controls were drawn."""
        row = self.find(request, pk)
        context = _live_context(signed_in(request), row)
        context["offered"] = offered_forms(_SHADOW_FORMS, signed_in(request), row)
        context |= {"row": row, "outdated": request.GET.get("seen") != context["state"]}
        return render(request, "admin/skillward/releases/rollout/live.html", context)

    def route(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.find(request, pk)
        return HttpResponse(escape(translated(RouteLookupForm(row, data=request.GET).answer())))


def _live_context(actor: Account, rollout: Rollout) -> dict[str, Any]:
    now = clock.now()
    release = Release(rollout.skill, now)
    newer, staging = release.newer, release.staging
    return {
        "release": release,
        "now": now,
        "trouble": trouble_of(rollout.skill, now),
        "state": f"{rollout.skill.enabled} {bool(release.ramp)} {newer and (newer.number, newer.traffic_ratio)}",
        "drafts": [(draft, next_button(actor, draft)) for draft in release.drafts[:_MAX_DRAFTS]],
        "staging_button": staging and next_button(actor, staging),
        "staging_next_step": staging and staging != release.focus and next_step(staging, now),
    }

from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from governance.addresses import public_url
from governance.admin.access.grant_forms import GrantForm, RevokeForm
from governance.admin.base import PageAdmin, signed_in
from governance.admin.charts import Charts
from governance.admin.connect import curl_line
from governance.admin.diagrams import planned_diagram
from governance.admin.editor.forms import NewSkillForm, ReviseForm, YamlForm, revise_button
from governance.admin.filters import MenuFilter
from governance.admin.registry.upload import PackageForm, UploadForm, upload_button
from governance.admin.releases.kill_switch import SwitchOffForm, SwitchOnForm
from governance.templatetags.skillward import badge, current_versions
from policies.models import Account, Rule
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.runtime import current_snapshot
from skills_app.inbox.failures import failing_skills
from skills_app.inbox.trouble import trouble_of
from skills_app.infra import clock
from skills_app.models import Call, Skill, Status, Tag, Version
from skills_app.registry.breakage import broken_versions
from skills_app.registry.dependencies import dependencies_of, dependents_of
from skills_app.registry.guarantees import guarantee_counts
from skills_app.registry.mismatches import CALLS_READ, commonest_mismatches
from skills_app.registry.package_review import package_summary
from skills_app.rights import grants_on

_MAX_TAGS = 200


class _StatusFilter(MenuFilter):
    title, parameter_name = _("status"), "versions__status__exact"

    def menu_choices(self) -> dict[str, Any]:
        return dict(Status.choices)

    def condition(self, value: str) -> Q:
        return Q(pk__in=Version.objects.filter(status=value).values("skill"))


class _TagFilter(MenuFilter):
    title, parameter_name, input_type = _("tag"), "versions__tags__name", "search"

    def menu_choices(self) -> dict[str, Any]:
        used = Tag.objects.filter(Exists(Version.tags.through.objects.filter(tag=OuterRef("pk"))))
        return dict(used.values_list("name", "name")[:_MAX_TAGS])

    def queryset(self, request: HttpRequest, queryset: QuerySet[Skill]) -> QuerySet[Skill]:
        if not (tag := self.value()):
            return queryset
        # With a status chosen too, one version must have both.
        status = request.GET.get(_StatusFilter.parameter_name)
        versions = Version.objects.filter(tags__name__iexact=tag, **({"status": status} if status else {}))
        return queryset.filter(pk__in=versions.values("skill"))


def _new_version_button(actor: Account, version: Version) -> dict[str, Any] | None:
    if version.manifest.is_package:
        return upload_button(actor, version.skill)
    return revise_button(actor, version) if ReviseForm.is_allowed(actor, version) else None


@admin.register(Skill)
class SkillAdmin(PageAdmin):
    row_template = "admin/skillward/registry/skill.html"
    empty_hint = _("An author registers a manifest here, or imports an API under Imports.")
    list_display = ["name", "title", "kind", "versions_now", "tags", "state"]
    list_filter = ["kind", "enabled", _StatusFilter, _TagFilter]
    search_fields = ["name", "versions__title", "versions__description", "versions__tags__name"]
    add_form = UploadForm
    has_add_button = False
    list_forms = {"new": NewSkillForm, "yaml": YamlForm, "package": PackageForm}
    list_buttons = ("new",)
    forms = {"grant": GrantForm, "revoke": RevokeForm, "kill": SwitchOffForm, "revive": SwitchOnForm}
    buttons = ("grant", "kill", "revive")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Skill]:
        return Skill.objects.prefetch_related("versions__breaker")

    @admin.display(description=_("title"))
    def title(self, skill: Skill) -> str:
        return skill.leading_version.title

    @admin.display(description=_("versions"))
    def versions_now(self, skill: Skill) -> str:
        return current_versions(skill)

    @admin.display(description=_("tags"))
    def tags(self, skill: Skill) -> str:
        return ", ".join(skill.leading_version.manifest.tags)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        names = [skill.name for skill in changelist.result_list]
        failing = {each.skill_name for each in failing_skills(clock.now(), len(names), among=names)}
        snapshot = current_snapshot()
        for skill in changelist.result_list:
            skill.is_failing, skill.is_broken = skill.name in failing, bool(broken_versions(snapshot, skill.name))
        return changelist

    @admin.display(description=_("state"), ordering="enabled")
    def state(self, skill: Any) -> str:
        if not skill.enabled:
            return badge(_("switched off"), "bad")
        if skill.is_broken or skill.is_failing:
            return badge(_("broken") if skill.is_broken else _("often failing"), "bad")
        return badge(_("on"), "good")

    def state_of(self, row: Skill) -> Any:
        return row.enabled

    def details_for(self, request: HttpRequest, row: Skill) -> dict[str, Any]:
        actor, version = signed_in(request), row.leading_version
        rules = [rule for rule in current_snapshot().rules if rule.covers_skill(row.name, version.manifest.tags)]
        needs = list(dependencies_of(version))
        needed = Skill.objects.in_bulk([need.name for need in needs], field_name="name")
        return {
            "version": version,
            "revise": _new_version_button(actor, version),
            "package": package_summary(version.manifest) if version.manifest.is_package else None,
            "trouble": trouble_of(row, clock.now()),
            "diagram": planned_diagram(version),
            "server_url": public_url(request),
            "curl": curl_line(public_url(request), version),
            "charts": Charts(request.GET.get("range", ""), clock.now(), row.name),
            "mismatches": commonest_mismatches(row),
            "guarantees": guarantee_counts([each for each in row.versions.all() if each.status != Status.INACTIVE]),
            "calls_read": CALLS_READ,
            "needs": [(need, needed.get(need.name)) for need in needs],
            "dependents": dependents_of(row),
            "rules": Rule.objects.filter(name__in=[rule.name for rule in rules]),
            "grants": grants_on(row),
            "toolsets": granted_toolsets_of(current_snapshot(), row.name),
            "calls": Call.objects.filter(skill_name=row.name)[:10],
        }

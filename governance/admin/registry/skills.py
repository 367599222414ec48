from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from governance.addresses import public_url
from governance.admin.access.grant_forms import GrantForm, RevokeForm
from governance.admin.base import PageAdmin
from governance.admin.charts import Charts
from governance.admin.connect import curl_line
from governance.admin.registry.upload import UploadForm
from governance.admin.releases.kill_switch import SwitchOffForm, SwitchOnForm
from governance.templatetags.skillward import badge, current_versions
from policies.models import Rule
from skills_app.calls.runtime import current_snapshot
from skills_app.models import Call, Skill
from skills_app.registry.dependencies import dependencies_of, dependents_of
from skills_app.registry.mismatches import CALLS_READ, commonest_mismatches
from skills_app.rights import grants_on


@admin.register(Skill)
class SkillAdmin(PageAdmin):
    row_template = "admin/skillward/registry/skill.html"
    empty_hint = _("An author registers a manifest here, or imports an API under Imports.")
    list_display = ["name", "title", "versions_now", "tags", "switch"]
    list_filter = ["enabled", "versions__status", "versions__tags__name"]
    search_fields = ["name", "versions__title", "versions__description"]
    add_form = UploadForm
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

    @admin.display(description=_("switch"), ordering="enabled")
    def switch(self, skill: Skill) -> str:
        return badge(_("on"), "good") if skill.enabled else badge(_("switched off"), "bad")

    def details_for(self, request: HttpRequest, row: Skill) -> dict[str, Any]:
        version = row.leading_version
        rules = [rule for rule in current_snapshot().rules if rule.covers_skill(row.name, version.manifest.tags)]
        needs = list(dependencies_of(version))
        needed = Skill.objects.in_bulk([need.name for need in needs], field_name="name")
        return {
            "version": version,
            "curl": curl_line(public_url(request), version),
            "charts": Charts(request.GET.get("range", ""), timezone.now(), row.name),
            "mismatches": commonest_mismatches(row),
            "calls_read": CALLS_READ,
            "needs": [(need, needed.get(need.name)) for need in needs],
            "dependents": dependents_of(row),
            "rules": Rule.objects.filter(name__in=[rule.name for rule in rules]),
            "grants": grants_on(row),
            "calls": Call.objects.filter(skill_name=row.name)[:10],
        }

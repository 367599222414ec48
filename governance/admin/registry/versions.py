from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from governance.admin.base import PageAdmin, time_column
from governance.admin.calls import breaker_forms
from governance.admin.editor.forms import ReviseForm, YamlForm, revise_button
from governance.admin.fields import reason_field
from governance.admin.filters import value_filter
from governance.admin.forms import ActionForm, Done
from governance.admin.registry.packages import file_details
from governance.admin.registry.try_it import TryForm
from governance.admin.registry.upload import UploadForm, upload_button
from governance.admin.releases import reviews, status_forms
from governance.admin.releases.buttons import ADVANCING_FORMS, version_buttons
from governance.downloads import manifest_download
from governance.templatetags.skillward import status_badge
from policies.models import Account
from skills_app.inbox.trouble import trouble_of
from skills_app.infra import clock
from skills_app.manifests.checks.structure import override_bounds
from skills_app.models import Status, Version
from skills_app.registry.actions.registration import delete_version
from skills_app.releases.actions.rollouts import overridable_settings, set_overrides
from skills_app.rights import may_edit_draft, may_release


def _override_options(name: str) -> dict[str, Any]:
    return {**override_bounds(name), "required": False}


class OverridesForm(ActionForm):
    title = _("Override settings")
    intro = _("These apply from the next call, with no new version. An empty box keeps the manifest's value.")

    timeout_ms = forms.IntegerField(label=_("Timeout for each attempt (ms)"), **_override_options("timeout_ms"))
    max_retries = forms.IntegerField(label=_("Retries"), **_override_options("max_retries"))
    backoff_factor = forms.FloatField(label=_("Backoff factor"), **_override_options("backoff_factor"))
    max_concurrency = forms.IntegerField(label=_("Most calls at once"), **_override_options("max_concurrency"))
    reason = reason_field(required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_release(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.status not in (Status.DEV, Status.INACTIVE)

    def prepare(self) -> None:
        self.initial = {name: self.subject.overrides.get(name) for name in overridable_settings(self.subject)}
        for name in self.fields.keys() - {"reason"}:
            if name not in overridable_settings(self.subject):
                del self.fields[name]
            elif (declared := getattr(self.subject.manifest.execution, name)) is not None:
                self.fields[name].help_text = _("The manifest's value is %(value)s.") % {"value": declared}

    def perform(self) -> Done:
        set_overrides(actor=self.actor, name=self.subject.skill.name, number=self.subject.number, **self.cleaned_data)
        return Done(_("The overrides are saved."))


class DeleteForm(ActionForm):
    title = submit = _("Delete")
    intro = _("This version never left dev, so it can be deleted. A skill goes with its last version.")
    tone = "bad"

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_edit_draft(actor, subject)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return not subject.left_dev

    def perform(self) -> Done:
        delete_version(actor=self.actor, name=self.subject.skill.name, number=self.subject.number)
        message = _("%(version)s is deleted.") % {"version": self.subject}
        return Done(message, reverse("admin:skills_app_version_changelist"))


_FORMS: dict[str, type[ActionForm]] = {
    **ADVANCING_FORMS,
    "revise": ReviseForm,
    "yaml": YamlForm,
    "restore": status_forms.RestoreForm,
    "try": TryForm,
    "overrides": OverridesForm,
    "deprecate": status_forms.DeprecateForm,
    "deactivate": status_forms.DeactivateForm,
    "open_breaker": breaker_forms.OpenBreakerForm,
    "close_breaker": breaker_forms.CloseBreakerForm,
    "force": status_forms.ForceForm,
    "delete": DeleteForm,
}
# A package is changed by uploading its files again, and has no upstream.
_NOT_FOR_PACKAGES = ("revise", "yaml", "try", "overrides", "checks", "open_breaker")
_PACKAGE_FORMS = {name: form for name, form in _FORMS.items() if name not in _NOT_FOR_PACKAGES}


@admin.register(Version)
class VersionAdmin(PageAdmin):
    row_template = "admin/skillward/registry/version.html"
    empty_hint = _("An author registers a manifest here, or imports an API under Imports.")
    list_display = ["__str__", "title", "current_status", time_column("registered_at", _("registered"))]
    list_filter = ["status", value_filter("tier", _("tier"), ("foundation", "domain", "composite"))]
    list_select_related = ["skill", "breaker"]
    search_fields = ["skill__name", "title", "digest"]
    add_form = UploadForm
    forms = _FORMS
    buttons = tuple(name for name in _FORMS if name not in ("yaml", "checks", "open_breaker", "close_breaker"))

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path("<str:pk>/manifest/", view(require_safe(self.manifest_file)), name="skills_app_version_manifest"),
            path("<str:pk>/file/", view(require_safe(self.file_page)), name="skills_app_version_file"),
            *super().get_urls(),
        ]

    def file_page(self, request: HttpRequest, pk: str) -> HttpResponse:
        row = self.find(request, pk)
        return self.render(request, "admin/skillward/packages/file.html", row, **file_details(request, row))

    def forms_for(self, row: Version) -> Mapping[str, type[ActionForm]]:
        return _PACKAGE_FORMS if row.manifest.is_package else _FORMS

    def manifest_file(self, request: HttpRequest, pk: str) -> HttpResponse:
        return manifest_download(self.find(request, pk))

    def offered(self, actor: Account, row: Version) -> dict[str, dict[str, Any]]:
        offered = version_buttons(self.forms_for(row), actor, row)
        if row.manifest.is_package:
            return offered | ({"revise": button} if (button := upload_button(actor, row.skill)) else {})
        return offered | ({"revise": revise_button(actor, row)} if "revise" in offered else {})

    def state_of(self, row: Version) -> Any:
        return row.digest, row.status

    @admin.display(description=_("status"), ordering="status")
    def current_status(self, version: Version) -> str:
        return status_badge(version)

    def details(self, actor: Account, row: Version) -> dict[str, Any]:
        return reviews.review_summary(row) | {"trouble": trouble_of(row.skill, clock.now()).of_version(row)}

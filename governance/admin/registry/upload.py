from typing import Any

from django import forms
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.editor.forms import new_skill_tabs
from governance.admin.forms import ActionForm, Done
from governance.admin.uploads import UploadsField
from policies.models import Account
from policies.roles import RolePermission
from skills_app.errors import SkillwardError
from skills_app.limits import MAX_ARCHIVE_BYTES, MIB, request_too_large
from skills_app.models import Skill
from skills_app.registry.actions.registration import Registration, register_package, register_version
from skills_app.releases.actions.upstream_checks import with_statement_checked
from skills_app.rights import may_develop

_SCHEMA_HELP = _("Only if the manifest names a file for it.")


class UploadForm(ActionForm):
    title = _("Upload a manifest")
    submit = _("Register")
    intro = _("It starts in dev, where no agent is routed to it. Registering a dev version again replaces it.")
    permission = RolePermission.REGISTER
    template = "admin/skillward/registry/upload.html"
    use_required_attribute = False
    tab = "file"

    yaml = UploadsField(label=_("Manifest"), help_text=_("A YAML or JSON file."))
    input_schema = UploadsField(label=_("Input schema"), help_text=_SCHEMA_HELP, required=False)
    output_schema = UploadsField(label=_("Output schema"), help_text=_SCHEMA_HELP, required=False)

    def prepare(self) -> None:
        self.tab_urls = new_skill_tabs()

    def perform(self) -> Done:
        files = {part: uploads[0] for part, uploads in self.cleaned_data.items() if uploads}
        registration = register_version(actor=self.actor, file=files.pop("yaml"), schemas=files)
        with_statement_checked(self.actor, registration.version)
        return _registered(registration)


class PackageForm(ActionForm):
    title = _("Upload a package")
    submit, intro, permission, template = (
        UploadForm.submit,
        UploadForm.intro,
        UploadForm.permission,
        UploadForm.template,
    )
    use_required_attribute = False
    tab = "package"

    archive = UploadsField(
        label=_("ZIP archive"), help_text=_("Of a folder that has SKILL.md, with at most 512 files and 16 MiB.")
    )
    version = forms.CharField(
        label=_("Version"),
        help_text=_("Such as 1.0.0. If it is empty, metadata.version in SKILL.md is used."),
        max_length=64,
        required=False,
    )

    def prepare(self) -> None:
        self.tab_urls = new_skill_tabs()

    def refuse(self, error: SkillwardError) -> None:
        super().refuse(error)
        # A page that carried a large archive back would take longer to load than choosing the file again.
        self.keeps_files &= len(self.cleaned_data["archive"][0].content) <= MIB

    def perform(self) -> Done:
        archive, number = self.cleaned_data["archive"][0].content, self.cleaned_data["version"] or None
        if len(archive) > MAX_ARCHIVE_BYTES:
            raise request_too_large(MAX_ARCHIVE_BYTES)
        return _registered(register_package(actor=self.actor, archive=archive, number=number))


def _registered(registration: Registration) -> Done:
    message = _("%(version)s is registered.") if registration.changed else _("%(version)s is unchanged.")
    return Done(message % {"version": registration.version}, registration.version)


def upload_button(actor: Account, package: Skill) -> dict[str, Any] | None:
    if not (PackageForm.is_allowed(actor, None) and may_develop(actor, package)):
        return None
    return {
        "title": _("Upload a new version"),
        "tone": "plain",
        "url": reverse("admin:skills_app_skill_do", args=["package"]),
    }

from django.utils.translation import gettext_lazy as _

from governance.admin.editor.forms import new_skill_tabs
from governance.admin.forms import ActionForm, Done
from governance.admin.uploads import UploadsField
from policies.roles import RolePermission
from skills_app.registry.actions.registration import register_version
from skills_app.releases.actions.upstream_checks import with_statement_checked

_SCHEMA_HELP = _("Only if the manifest names a file for it.")


class UploadForm(ActionForm):
    title = _("Upload a manifest")
    submit = _("Register")
    intro = _("It starts in dev, where no agent is routed to it. Registering a dev version again replaces it.")
    permission = RolePermission.REGISTER
    template = "admin/skillward/registry/upload.html"
    use_required_attribute = False

    yaml = UploadsField(label=_("Manifest"), help_text=_("A YAML or JSON file."))
    input_schema = UploadsField(label=_("Input schema"), help_text=_SCHEMA_HELP, required=False)
    output_schema = UploadsField(label=_("Output schema"), help_text=_SCHEMA_HELP, required=False)

    def prepare(self) -> None:
        self.tab_urls = new_skill_tabs()

    def perform(self) -> Done:
        files = {part: uploads[0] for part, uploads in self.cleaned_data.items() if uploads}
        registration = register_version(actor=self.actor, file=files.pop("yaml"), schemas=files)
        version = with_statement_checked(self.actor, registration.version)
        message = _("%(version)s is registered.") if registration.changed else _("%(version)s is unchanged.")
        return Done(message % {"version": version}, version)

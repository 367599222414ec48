from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Done, file_field
from policies.roles import RolePermission
from skills_app.manifests.documents import SourceFile
from skills_app.registry.actions.registration import register_version

_SCHEMA_HELP = _("Only if the manifest names a file for it.")


class UploadForm(ActionForm):
    title = _("Register a version")
    submit = _("Register")
    intro = _("It starts in dev, where no agent is routed to it. Registering a dev version again replaces it.")
    permission = RolePermission.REGISTER
    use_required_attribute = False

    yaml = file_field(label=_("Manifest"), help_text=_("A YAML or JSON file."))
    input_schema = file_field(label=_("Input schema"), help_text=_SCHEMA_HELP, required=False)
    output_schema = file_field(label=_("Output schema"), help_text=_SCHEMA_HELP, required=False)

    def perform(self) -> Done:
        files = {part: SourceFile(file.name, file.read()) for part, file in self.cleaned_data.items() if file}
        registration = register_version(actor=self.actor, file=files.pop("yaml"), schemas=files)
        message = _("%(version)s is registered.") if registration.changed else _("%(version)s is unchanged.")
        return Done(message % {"version": registration.version}, registration.version)

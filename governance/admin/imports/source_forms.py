"""The forms that start an import."""

from typing import Any

from django import forms
from django.conf import settings
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import ScopesField
from governance.admin.forms import ActionForm, Done
from governance.admin.imports.jobs import is_large
from governance.admin.uploads import UploadsField
from policies.destinations import VARIABLE_NAME
from policies.models import Provider
from policies.roles import RolePermission
from skills_app.changes.refusals import invalid
from skills_app.errors import Code, SkillwardError
from skills_app.imports.actions.importing import read_mcp_server, read_openapi
from skills_app.imports.actions.jobs import item_job, run_job, start_job
from skills_app.imports.sources.uploads import sort_uploads
from skills_app.messages import msg, translated
from skills_app.models import Import, JobAction


class SourceForm(ActionForm):
    submit = _("Preview")
    tone = "primary"
    permission = RolePermission.REGISTER
    use_required_attribute = False
    is_change = False
    error_fields = {"prefix": "name_prefix", "auth": "token", "files": "document"}

    name_prefix = forms.CharField(
        label=_("Prefix"), help_text=_("What each name begins with. It also becomes their tag."), required=False
    )
    timeout = forms.FloatField(
        label=_("Timeout (seconds)"),
        help_text=_("Optional. How long each skill waits for its upstream."),
        required=False,
    )
    token = forms.RegexField(
        f"^{VARIABLE_NAME.pattern}$",
        label=_("Variable that holds a bearer token"),
        help_text=_("Optional. Its name, and never the token."),
        error_messages={"invalid": _("Give the name alone, such as API_TOKEN.")},
        strip=True,
        required=False,
    )

    provider = forms.ChoiceField(label=_("Or use each user's own account at"), help_text=_("Optional."), required=False)
    scopes = ScopesField(label=_("Scopes"), help_text=_("What the skills need at that provider."), required=False)

    def prepare(self) -> None:
        if names := list(Provider.objects.values_list("name", flat=True)):
            self.fields["provider"].choices = [("", "–"), *zip(names, names, strict=True)]  # type: ignore[attr-defined]
        else:
            del self.fields["provider"], self.fields["scopes"]

    def read(self, **given: Any) -> Import:
        raise NotImplementedError

    def perform(self) -> Done:
        given = dict(self.cleaned_data)
        given["prefix"] = given.pop("name_prefix")
        if variable := given.pop("token"):
            given["auth"] = {"type": "bearer_token", "token_source": f"env:{variable}"}
        job = item_job(self.actor, batch := self.read(**given), JobAction.CHECK)
        start_job(job) if is_large(job) else run_job(job)
        return Done(_("This is a preview. Nothing is registered yet."), batch)


class OpenApiForm(SourceForm):
    title = _("Import from OpenAPI")
    intro = _("OpenAPI 3.0 or 3.1, or Swagger 2.0, in JSON or YAML.")
    field_order = ["document", "url", "base_url"]

    document = UploadsField(
        multiple=True,
        label=_("Document"),
        help_text=_("If it refers to other files, choose them too, or choose a ZIP archive of their folder."),
        required=False,
    )
    url = forms.CharField(
        label=_("Or its URL"),
        help_text=_("The server must be a destination, and you one of its developers."),
        max_length=2000,
        required=False,
    )
    base_url = forms.CharField(
        label=_("Base URL"), help_text=_("Optional. It replaces the server that the document names."), required=False
    )
    no_auth = forms.BooleanField(label=_("Send no credential, whatever the document says"), required=False)
    audience = forms.CharField(
        label=_("OAuth2 audience"), help_text=_("Optional. It is sent to get a token."), max_length=2000, required=False
    )
    resource = forms.CharField(
        label=_("OAuth2 resource"), help_text=_("Optional. It is sent to get a token."), max_length=2000, required=False
    )

    def read(self, **given: Any) -> Import:
        if given.pop("no_auth") and given.setdefault("auth", {}):
            raise invalid("no_auth", msg("A variable for a token is given too."), msg("Keep one of the two."))
        if uploads := given.pop("document"):
            given["document"], given["files"] = sort_uploads(uploads, settings.LIMITS)
        elif not given["url"]:
            raise invalid("document", msg("No document is given."), msg("Choose a file, or give its URL."))
        return read_openapi(actor=self.actor, **given)


class McpServerForm(SourceForm):
    title = _("Import from an MCP server")
    intro = _("The server must be a destination, and you one of its developers.")
    field_order = ["url", "kinds"]

    url = forms.CharField(label=_("Address"), help_text=_("Such as https://tools.example.com/mcp, or stdio:NAME."))
    kinds = forms.MultipleChoiceField(
        label=_("What to import"),
        choices=[("tool", _("Tools")), ("resource", _("Resources and their templates")), ("prompt", _("Prompts"))],
        initial=["tool"],
        widget=forms.CheckboxSelectMultiple,
    )

    def read(self, **given: Any) -> Import:
        return read_mcp_server(actor=self.actor, **given)

    def refuse(self, error: SkillwardError) -> None:
        if error.code is not Code.CONNECTION_REQUIRED:
            return super().refuse(error)
        parts = translated(error.message), error.details[0]["url"], _("Connect it, and then send this form again.")
        return self.add_error(None, format_html('{} <a class="sw-link" href="{}" target="_blank">{}</a>', *parts))

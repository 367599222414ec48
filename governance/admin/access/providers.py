from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.addresses import public_url
from governance.admin.base import PageAdmin, signed_in
from governance.admin.fields import LinesField, ScopesField, SecretField
from governance.admin.forms import ActionForm, Done
from policies.models import ClientAuth, Provider, ProviderKind, Revocation
from policies.roles import RolePermission
from skills_app.access.actions.providers import delete_provider, save_provider
from skills_app.access.connections import skills_by_provider
from skills_app.calls.connections.links import callback_url
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.refusals import invalid
from skills_app.consequences.sentences import first_few
from skills_app.messages import msg


def _text_field(label: Any, help_text: Any = "", *, required: bool = False) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, max_length=2000, required=required)


class _ProviderForm(ActionForm):
    title = _("Edit")
    permission = RolePermission.EDIT_PROVIDERS
    fixed: dict[str, str] = {}

    def prepare(self) -> None:
        if row := self.subject:
            self.initial = {name: getattr(row, name) for name in self.fields if name != "client_secret"}
        else:
            help_text = _("As manifests will name it, such as github.")
            self.fields = {"name": forms.CharField(label=_("Name"), help_text=help_text, max_length=64), **self.fields}

    def given(self) -> dict[str, Any]:
        # An empty box keeps the stored secret.
        return {name: value for name, value in self.cleaned_data.items() if value or name != "client_secret"}

    def perform(self) -> Done:
        given = {"name": str(self.subject), **self.fixed, **self.given()}
        if not self.subject and Provider.objects.filter(name=given["name"]).exists():
            raise invalid("name", msg("There is a provider with that name already."), msg("Edit it instead."))
        return Done(
            _("The provider is saved."), save_provider(actor=self.actor, server_url=self.server_url, **given)[0]
        )


class KeyProviderForm(_ProviderForm):
    origins = LinesField(
        label=_("Origins"), help_text=_("The destinations that users' tokens may be sent to, one a line.")
    )
    instructions = forms.CharField(
        label=_("Instructions"),
        help_text=_("Optional. Users read this when they connect, so say where they find their key or account."),
        max_length=2000,
        required=False,
        widget=forms.Textarea(attrs={"rows": 2}),
    )


class OAuthProviderForm(KeyProviderForm):
    field_order = [
        "origins",
        "authorize_url",
        "token_url",
        "revoke_url",
        "client_id",
        "client_secret",
        "client_secret_source",
        "client_auth",
        "scopes",
    ]

    authorize_url = _text_field(_("Authorization URL"), _("Each URL's origin must be a destination."), required=True)
    token_url = _text_field(_("Token URL"), required=True)
    revoke_url = _text_field(_("Revocation URL"), _("Optional. Without it, a removed token is only forgotten."))
    client_id = _text_field(_("Client id"), required=True)
    client_secret = SecretField(
        label=_("Client secret"), help_text=_("It is never shown again. Empty keeps the stored one."), required=False
    )
    client_secret_source = _text_field(_("Or its variable"), _("Such as env:GITHUB_SECRET"))
    client_auth = forms.ChoiceField(
        label=_("The secret is sent"), choices=ClientAuth.choices, initial=ClientAuth.BASIC.value
    )
    scopes = ScopesField(
        label=_("Scopes"), help_text=_("What every user is asked for. Skills add their own."), required=False
    )
    resource = _text_field(_("OAuth2 resource"), _("Optional. It is sent to get a token."))
    audience = _text_field(_("OAuth2 audience"), _("Optional. It is sent to get a token."))


class NewOAuthProviderForm(OAuthProviderForm):
    title = _("Add an OAuth2 provider")
    intro = _("Register Skillward there with the redirect URI /me/connections/NAME/callback on this server.")
    tone = "primary"


class NewKeyProviderForm(KeyProviderForm):
    title = _("Add a provider of personal keys")
    fixed = {"kind": ProviderKind.KEY.value}


class NewMcpProviderForm(_ProviderForm):
    title = _("Add an MCP server's provider")
    intro = _("Skillward finds the server's OAuth2 settings, and registers there. Each origin must be a destination.")
    has_preview = False

    mcp_url = _text_field(_("Address"), _("Such as https://tools.example.com/mcp"), required=True)
    client_id = _text_field(_("Client id"), _("Only for a server at which clients cannot register themselves."))
    client_secret = SecretField(label=_("Client secret"), required=False)


class RegisterAgainForm(ActionForm):
    title = submit = _("Register again")
    intro = _(
        "Use this if the server has forgotten Skillward, or this server's URL has changed. Users then connect again."
    )
    tone = "bad"
    permission = RolePermission.EDIT_PROVIDERS
    has_preview = False

    @classmethod
    def applies_to(cls, subject: Provider) -> bool:
        return bool(subject.mcp_url)

    def perform(self) -> Done:
        if not (row := self.subject).mcp_url:
            raise invalid("mcp_url", msg("It was not discovered from an MCP server."), msg("Edit it instead."))
        save_provider(actor=self.actor, name=row.name, server_url=self.server_url, mcp_url=row.mcp_url, client_id="")
        return Done(_("The provider is saved."))


class DeleteProviderForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Every user is disconnected from it, and the skills that use it stop working at once.")
    tone = "bad"
    permission = RolePermission.EDIT_PROVIDERS

    def perform(self) -> Done:
        delete_provider(actor=self.actor, name=self.subject.name)
        return Done(_("The provider is deleted."), reverse("admin:policies_provider_changelist"))


@admin.register(Provider)
class ProviderAdmin(PageAdmin):
    row_template = "admin/skillward/access/provider.html"
    empty_hint = _("Add a provider to let skills call a service with each user's own account.")
    list_display = ["name", "kind_name", "origin_list", "connected"]
    search_fields = ["name"]
    forms = {"edit": OAuthProviderForm, "register": RegisterAgainForm, "delete": DeleteProviderForm}
    buttons = ("edit", "register", "delete")
    list_forms = {"oauth2": NewOAuthProviderForm, "mcp": NewMcpProviderForm, "key": NewKeyProviderForm}
    list_buttons = ("oauth2", "mcp", "key")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Provider]:
        return Provider.objects.annotate(connected=Count("connections")).order_by("name")

    def forms_for(self, row: Provider) -> dict[str, type[ActionForm]]:
        return {**self.forms, "edit": KeyProviderForm} if row.kind == ProviderKind.KEY else dict(self.forms)

    @admin.display(description=_("kind"), ordering="kind")
    def kind_name(self, provider: Provider) -> str:
        return provider.get_kind_display()

    @admin.display(description=_("origins"))
    def origin_list(self, provider: Provider) -> str:
        return ", ".join(provider.origins)

    @admin.display(description=_("users connected"), ordering="connected")
    def connected(self, provider: Provider) -> int:
        return int(vars(provider)["connected"])

    def details_for(self, request: HttpRequest, row: Provider) -> dict[str, Any]:
        skills = skills_by_provider(current_snapshot()).get(row.name, {})
        return {
            "redirect_uri": callback_url(public_url(request), row.name),
            "skills": first_few(list(skills)),
            "skill_scopes": sorted(set().union(*skills.values())),
            "may_read_connections": signed_in(request).may(RolePermission.READ_END_USERS),
            "unrevoked": Revocation.objects.filter(provider_name=row.name, attempts__gt=0).count(),
        }

import shlex
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from governance.admin.fields import NamesField, SecretField, accounts_field
from governance.admin.forms import ActionForm, Done
from policies.destinations import CALLS_QUEUE
from policies.models import Account, Destination
from policies.roles import RolePermission
from skills_app.access.actions.destination_secrets import delete_secret, set_secret
from skills_app.access.actions.destinations import checked_origin, delete_destination, save_destination
from skills_app.access.destinations import skills_reaching
from skills_app.access.setup import variable_states
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.refusals import invalid
from skills_app.consequences.sentences import first_few
from skills_app.messages import joined, msg
from skills_app.processes.problems import ONE_PROCESS, unserved_queue
from skills_app.processes.reports import separate_workers


class DestinationForm(ActionForm):
    title = _("Edit")
    permission = RolePermission.EDIT_DESTINATIONS

    env = NamesField(
        label=_("Variables"),
        help_text=_("The names, one a line, of those that skills may send there. Their values stay on the server."),
        required=False,
    )
    developers = accounts_field(_("Developers"), _("They may run unreviewed versions against it."))
    max_concurrency = forms.IntegerField(
        label=_("Most calls at once"),
        help_text=_("Across all its skills. Empty for no limit."),
        min_value=1,
        max_value=100_000,
        required=False,
    )
    queue = forms.CharField(
        label=_("Queue"),
        help_text=joined(
            (
                msg("Only the workers that serve this Celery queue run its calls. Empty for the default queue."),
                "" if settings.REDIS_URL else ONE_PROCESS,
            )
        ),
        required=False,
    )
    ca_certificates = forms.CharField(
        label=_("CA certificates"),
        help_text=_("PEM text, for a private CA. If empty, the system's are trusted."),
        required=False,
        widget=forms.Textarea(attrs={"rows": 3}),
    )

    def prepare(self) -> None:
        if row := self.subject:
            developers = [account.name for account in row.developers.all()]
            self.initial = {name: getattr(row, name) for name in self.fields} | {"developers": developers}

    def perform(self) -> Done:
        given = {"origin": str(self.subject), **self.cleaned_data}
        given["developers"] = [account.name for account in given["developers"]]
        return Done(_("The destination is saved."), save_destination(actor=self.actor, **given)[0])


class NewDestinationForm(DestinationForm):
    title = _("Add a destination")
    intro = _("Skills reach only the origins that are listed here.")
    field_order = ["origin"]

    origin = forms.CharField(
        label=_("Origin"), help_text=_("Such as https://api.example.com, or sql:NAME for a database"), max_length=300
    )

    def perform(self) -> Done:
        if Destination.objects.filter(origin=checked_origin(self.cleaned_data["origin"])).exists():
            raise invalid("origin", msg("That origin is listed already."), msg("Edit it instead."))
        return super().perform()


class SetSecretForm(ActionForm):
    title = _("Set a secret")
    intro = _("It is stored encrypted, wins over the env file, and is never shown again. The next call uses it.")
    permission = RolePermission.EDIT_DESTINATIONS
    has_preview = False
    error_fields = {"env": "name"}

    name = forms.CharField(label=_("Variable"), help_text=_("Such as API_TOKEN"), max_length=128)
    value = SecretField(label=_("Value"))

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # It is required, so a value that an error has cleared cannot be lost unnoticed.
        self.fields["value"].widget.render_value = False

    def perform(self) -> Done:
        set_secret(actor=self.actor, destination_id=self.subject.pk, **self.cleaned_data)
        return Done(_("The secret is saved."))


class DeleteSecretForm(ActionForm):
    title = submit = _("Delete a secret")
    intro = _("Its value then comes from the env file, if that has one.")
    tone = "bad"
    permission = RolePermission.EDIT_DESTINATIONS

    name = forms.ChoiceField(label=_("Variable"))

    @classmethod
    def applies_to(cls, subject: Destination) -> bool:
        return bool(subject.secrets.all())

    def prepare(self) -> None:
        self.fields["name"].choices = [(each.name, each.name) for each in self.subject.secrets.all()]  # type: ignore[attr-defined]

    def perform(self) -> Done:
        delete_secret(actor=self.actor, destination_id=self.subject.pk, **self.cleaned_data)
        return Done(_("The secret is deleted."))


class DeleteDestinationForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Every skill that reaches this origin stops working at once.")
    tone = "bad"
    permission = RolePermission.EDIT_DESTINATIONS

    def perform(self) -> Done:
        delete_destination(actor=self.actor, destination=self.subject)
        return Done(_("The destination is deleted."), reverse("admin:policies_destination_changelist"))


@admin.register(Destination)
class DestinationAdmin(PageAdmin):
    row_template = "admin/skillward/access/destination.html"
    empty_hint = _("A skill reaches only the origins that security lists here.")
    list_display = ["origin", "variables", "queue_name", "developer_names"]
    search_fields = ["origin"]
    add_form = NewDestinationForm
    forms = {
        "edit": DestinationForm,
        "secret": SetSecretForm,
        "delete-secret": DeleteSecretForm,
        "delete": DeleteDestinationForm,
    }
    buttons = ("edit", "secret", "delete-secret", "delete")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Destination]:
        return Destination.objects.prefetch_related("developers", "secrets")

    @admin.display(description=_("variables"))
    def variables(self, destination: Destination) -> str:
        return ", ".join(destination.env)

    @admin.display(description=_("queue"))
    def queue_name(self, destination: Destination) -> str:
        return format_html("<code>{}</code>", destination.queue or CALLS_QUEUE)

    @admin.display(description=_("developers"))
    def developer_names(self, destination: Destination) -> str:
        return ", ".join(account.name for account in destination.developers.all())

    def details(self, actor: Account, row: Destination) -> dict[str, Any]:
        queue, workers = row.queue or CALLS_QUEUE, separate_workers()
        return {
            "secrets": row.secrets.all(),
            "variables": variable_states(row, workers),
            "command": shlex.join(row.command),
            "skills": first_few(skills_reaching(current_snapshot(), row.origin)),
            "queue": queue,
            "one_process": ONE_PROCESS if row.queue and not workers else "",
            "unserved": unserved_queue(queue) if workers and not workers.is_served(queue) else None,
        }

"""ActionForm, the base of every form in the admin. `form_view.py` serves it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from governance.admin.entries import posted_for
from policies.models import Account
from policies.roles import RolePermission
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import sign
from skills_app.manifests.findings import Finding, ManifestError
from skills_app.messages import as_sentence, joined, translated

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


# The name of the hidden input that carries a form's `state`.
SEEN = "seen"


def state_hash(value: Any) -> str:
    return sign("seen", value)[:12]


@dataclass(frozen=True)
class Done:
    """A result of `perform` that redirects and shows a success message."""

    message: "StrOrPromise"
    # The row or the URL to redirect to. The default is `?next=`, or else the subject's page, or else the list.
    go_to: Model | str | None = None
    warning: str = ""


@dataclass(frozen=True)
class Shown:
    """A result of `perform` that is rendered with no redirect, because it is not stored (a secret, for example)."""

    template: str
    context: dict[str, Any] = field(default_factory=dict)
    # True if the form only looked something up, so that sending it again does no harm.
    is_repeatable: bool = False


class ActionForm(forms.Form):
    """A Form that makes one change by calling an action, and needs no view or URL, because PageAdmin serves it.

    Unlike a plain Form, it is given the signed-in account (`actor`) and the row to act on (`subject`, or None), and
    it declares its page's text and who may use it (`permission`, or an override of `is_allowed`). Override `prepare`
    in place of `__init__`, and call the action in `perform`, which runs after a valid POST. If the action raises a
    SkillwardError, `refuse` turns that into a form error and the form is shown again.

    `perform` also runs for the preview, in which it ends where its action would commit. So it must do nothing else
    before it calls that action, unless `is_change` is False.
    """

    title: "StrOrPromise"
    submit: "StrOrPromise" = _("Save")
    intro: "StrOrPromise" = ""
    tone = "plain"  # The style of the form's button: "plain", "primary" or "bad".
    permission: RolePermission
    template = "admin/skillward/form.html"
    # An inline form is posted from its subject's page. Its own page appears only for an error or a confirmation.
    inline = False
    # False for a form that calls no action, and so has no preview and no conflicts.
    is_change = True
    # False for a form that shows its consequences in a way of its own.
    has_preview = True
    # A loss or a warning must be seen before the change is made. With this, so must every other consequence.
    confirms_everything = False
    # With both of these, confirming a preview does not run it again, unless the catalog or an entry has changed.
    # `perform` sets the second if nothing else could add to the consequences that it found.
    has_slow_preview = False
    is_preview_reusable = False
    # What the preview takes for the fields that are still empty.
    preview_defaults: Mapping[str, str] = {"reason": "…"}
    # The field for each path in an action's errors, where their names differ.
    error_fields: Mapping[str, str] = {}
    # This server's public URL. PageAdmin sets it just before it calls `perform`.
    server_url = ""

    def __init__(self, actor: Account, subject: Any, **options: Any) -> None:
        self.actor, self.subject = actor, subject
        self.findings: list[Finding] = []
        self.keeps_files = True
        super().__init__(label_suffix="", **options)
        self.prepare()
        for each in self.fields.values():
            # A browser would cut a long pasted text in silence. The field's own error says that it is too long.
            each.widget.attrs.pop("maxlength", None)
            if isinstance(each.widget, forms.PasswordInput):
                # An empty box means "keep the old one", so a secret that an error had cleared would be lost unnoticed.
                each.widget.render_value = True

    @classmethod
    def is_allowed(cls, actor: Account, subject: Any) -> bool:
        return actor.may(cls.permission)

    @classmethod
    def applies_to(cls, subject: Any) -> bool:
        """Returns whether to show the form's button. This is not a guard: the action makes its own checks."""
        return True

    def prepare(self) -> None:
        """Sets the initial values and the choices that depend on the subject."""

    def also_shown(self) -> Any:
        """Returns what the form relies on besides its subject and initial values. A change to it is a conflict."""
        return None

    def state(self) -> dict[str, str]:
        """Returns hashes of what the unbound form shows: one of its subject, and one of each field's initial value."""
        if self.subject is None or not self.is_change:
            return {}
        model_admin: Any = admin.site.get_model_admin(type(self.subject))
        shown = {each.name: posted_for(each) for each in self.visible_fields() if each.name in self.initial}
        shown[""] = {"subject": model_admin.state_of(self.subject), "more": self.also_shown()}
        return {name: state_hash(value) for name, value in shown.items()}

    def hidden_inputs(self) -> dict[str, str]:
        return {SEEN: json.dumps(type(self)(self.actor, self.subject).state())} if self.subject else {}

    def warnings(self) -> list["StrOrPromise"]:
        return []

    def context(self) -> dict[str, Any]:
        """Returns extra context for a form that sets its own `template`."""
        return {}

    def perform(self) -> Done | Shown:
        raise NotImplementedError

    def field_for(self, path: str) -> str | None:
        """Returns the visible field that an error's path names, such as `steps` for /ramp/steps."""
        names = (self.error_fields.get(part, part) for part in reversed(path.split("/")))
        return next((name for name in names if name in self.fields and not self[name].is_hidden), None)

    def refuse(self, error: SkillwardError) -> None:
        self.keeps_files = error.code is not Code.TOO_LARGE
        if isinstance(error, ManifestError):
            self.findings = error.findings
            return self.add_error(None, _("Nothing was changed. Correct these and send it again."))
        fields = [self.field_for(str(detail.get("path", ""))) for detail in error.details]
        if not fields or not all("suggestion" in detail for detail in error.details):
            return self.add_error(fields[0] if len(fields) == 1 else None, translated(error.full_message))
        for name, detail in zip(fields, error.details, strict=True):
            key = f"{detail['path'].rpartition('/')[2]}:"
            self.add_error(name, translated(joined((key, as_sentence(detail["message"]), detail["suggestion"]))))
        return None

    def focus_first_error(self) -> None:
        """Makes the browser open the page at the first field with an error. The templates do so for other errors."""
        invalid = (each for each in self.visible_fields() if each.errors)
        if not self.non_field_errors() and (first := next(invalid, None)):
            first.field.widget.attrs["autofocus"] = True

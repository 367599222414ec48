import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django import forms
from django.db.models import Model
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminFileFieldWidget

from policies.models import Account
from policies.roles import RolePermission
from skills_app.errors import SkillwardError
from skills_app.manifests.findings import Finding, ManifestError
from skills_app.messages import translated
from skills_app.models import Version

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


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


class ActionForm(forms.Form):
    """A Form that makes one change by calling an action, and needs no view or URL, because PageAdmin serves it.

    Unlike a plain Form, it is given the signed-in account (`actor`) and the row to act on (`subject`, or None), and
    it declares its page's text and who may use it (`permission`, or an override of `is_allowed`). Override `prepare`
    in place of `__init__`, and call the action in `perform`, which runs after a valid POST. If the action raises a
    SkillwardError, `refuse` turns that into a form error and the form is shown again.
    """

    title: "StrOrPromise"
    submit: "StrOrPromise" = _("Save")
    intro: "StrOrPromise" = ""
    tone = "plain"  # The style of the form's button: "plain", "primary" or "bad".
    permission: RolePermission
    template = "admin/skillward/form.html"
    # An inline form has no page. It is posted from its subject's page, where its errors appear as messages.
    inline = False
    # This server's public URL. PageAdmin sets it just before it calls `perform`.
    server_url = ""

    def __init__(self, actor: Account, subject: Any, **options: Any) -> None:
        self.actor, self.subject = actor, subject
        self.findings: list[Finding] = []
        super().__init__(label_suffix="", **options)
        self.prepare()

    @classmethod
    def is_allowed(cls, actor: Account, subject: Any) -> bool:
        return actor.may(cls.permission)

    @classmethod
    def applies_to(cls, subject: Any) -> bool:
        """Returns whether to show the form's button. This is not a guard: the action makes its own checks."""
        return True

    def prepare(self) -> None:
        """Sets the initial values and the choices that depend on the subject."""

    def warnings(self) -> list["StrOrPromise"]:
        return []

    def context(self) -> dict[str, Any]:
        """Returns extra context for a form that sets its own `template`."""
        return {}

    def perform(self) -> Done | Shown:
        raise NotImplementedError

    def refuse(self, error: SkillwardError) -> None:
        if isinstance(error, ManifestError):
            self.findings = error.findings
            return self.add_error(None, _("Nothing was changed. Correct these and upload it again."))
        name = str(error.details[0].get("path", "")).rpartition("/")[2] if len(error.details) == 1 else ""
        return self.add_error(name if name in self.fields else None, translated(error.full_message))


class NamesField(forms.CharField):
    """A list of names, separated by line breaks, commas or semicolons, including the Chinese ones."""

    widget = forms.Textarea(attrs={"rows": 3})
    # A line that equals one of these names is not split, so a saved name such as "Doe, Jane" survives an edit.
    saved_names: Sequence[str] = ()

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = map(str.strip, super().clean(value).split("\n"))
        split_lines = ([line] if line in self.saved_names else re.split(r"[,;，；、]", line) for line in lines)
        names = (name for parts in split_lines for name in parts)
        return list(dict.fromkeys(filter(None, map(str.strip, names))))


class PercentField(forms.DecimalField):
    """A field that is typed as a percentage and cleaned to a ratio: 20 becomes 0.2."""

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=100, decimal_places=2, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{round(value * 100, 2):g}" if isinstance(value, float) else value

    def clean(self, value: Any) -> float | None:
        percent: Decimal | None = super().clean(value)
        return None if percent is None else float(percent / 100)


class _DurationWidget(forms.MultiWidget):
    def decompress(self, value: str | None) -> list[str]:
        return [value[:-1], value[-1]] if value else []


class DurationField(forms.MultiValueField):
    """A number and a unit, cleaned to a duration such as 15m."""

    def __init__(self, **options: Any) -> None:
        count = forms.IntegerField(min_value=0, max_value=9999)
        units = [("s", _("seconds")), ("m", _("minutes")), ("h", _("hours")), ("d", _("days"))]
        unit = forms.ChoiceField(choices=units)
        count.widget.attrs["aria-label"], unit.widget.attrs["aria-label"] = _("How many"), _("Unit")
        super().__init__([count, unit], widget=_DurationWidget([count.widget, unit.widget]), **options)

    def compress(self, data_list: list[Any]) -> str:
        return "".join(map(str, data_list))


def dependents_warning(versions: Sequence[Version]) -> list["StrOrPromise"]:
    text = _("Other skills need it, and will fail without it: %(versions)s.")
    return [text % {"versions": ", ".join(map(str, versions))}] if versions else []


def file_field(**options: Any) -> forms.FileField:
    # Unfold's script expects its own widget around every file input.
    return forms.FileField(widget=UnfoldAdminFileFieldWidget, **options)


def reason_field(*, required: bool) -> forms.CharField:
    return forms.CharField(
        label=_("Reason"),
        help_text=_("It is kept in the audit log."),
        max_length=2000,
        required=required,
        widget=forms.Textarea(attrs={"rows": 2}),
    )


def accounts_field(label: "StrOrPromise", help_text: "StrOrPromise" = "") -> "forms.ModelMultipleChoiceField[Account]":
    return forms.ModelMultipleChoiceField(
        Account.objects.all(),
        to_field_name="name",
        label=label,
        help_text=help_text,
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )

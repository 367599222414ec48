"""The form fields that several features share."""

import copy
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from django import forms
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _

from policies.models import Account
from skills_app.detection.kinds import BUILT_IN_KINDS
from skills_app.messages import translated
from skills_app.rules.detectors import known_kinds

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

# With more rows than this, a list of choices is slow to draw and hard to use, so the names are typed.
_MAX_CHOICES = 200


class NamesField(forms.CharField):
    """A list of names, separated by line breaks, commas or semicolons, including the Chinese ones."""

    widget = forms.Textarea(attrs={"rows": 3})
    separators = r"[,;，；、]"
    # A line that equals one of these names is not split, so a saved name such as "Doe, Jane" survives an edit.
    saved_names: Sequence[str] = ()

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = map(str.strip, super().clean(value).split("\n"))
        split_lines = ([line] if line in self.saved_names else re.split(self.separators, line) for line in lines)
        names = (name for parts in split_lines for name in parts)
        return list(dict.fromkeys(filter(None, map(str.strip, names))))


class LinesField(NamesField):
    """A list of texts, one on each line, which may contain commas."""

    separators = r"\n"


class ScopesField(NamesField):
    """A list of OAuth2 scopes, which providers write with spaces between them."""

    separators = r"[\s,，、]"


def _kind_choices() -> list[tuple[str, str]]:
    return [(kind, translated(BUILT_IN_KINDS.get(kind, kind))) for kind in known_kinds()]


class KindsField(forms.MultipleChoiceField):
    """The kinds of data that detectors find, with those that security has added."""

    widget = forms.CheckboxSelectMultiple

    def __init__(self, **options: Any) -> None:
        super().__init__(choices=_kind_choices, **options)


class SecretField(forms.CharField):
    """A secret that a browser neither shows nor fills in with the person's own password."""

    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})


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


def reason_field(*, required: bool) -> forms.CharField:
    return forms.CharField(
        label=_("Reason"),
        help_text=_("It is kept in the audit log."),
        max_length=2000,
        required=required,
        widget=forms.Textarea(attrs={"rows": 2}),
    )


class AccountField(forms.ModelChoiceField):
    """Offers the accounts as choices, or has their names typed if there are too many."""

    typed_widget: forms.Widget = forms.TextInput()

    def __init__(self, queryset: QuerySet[Account], **options: Any) -> None:
        super().__init__(queryset, to_field_name="name", **options)

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        assert self.queryset is not None
        if (names := _few_names(self.queryset)) is None:
            self.widget = copy.deepcopy(self.typed_widget)
        else:
            self.widget.choices = names if self.empty_label is None else [("", self.empty_label), *names]
        return super().get_bound_field(form, field_name)


class _NamesWidget(forms.Textarea):
    allow_multiple_selected = True

    def format_value(self, value: Any) -> str:
        return "\n".join(value or ())

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[str]:
        return re.findall(r"[^\s,;，；、]+", " ".join(data.getlist(name)))


class _AccountsField(AccountField, forms.ModelMultipleChoiceField):
    widget = forms.CheckboxSelectMultiple
    typed_widget = _NamesWidget(attrs={"rows": 3})


def accounts_field(label: "StrOrPromise", help_text: "StrOrPromise" = "") -> forms.Field:
    return _AccountsField(Account.objects.all(), label=label, help_text=help_text, required=False)


def _few_names(rows: QuerySet[Any]) -> list[tuple[str, str]] | None:
    names = list(rows.values_list("name", "name")[: _MAX_CHOICES + 1])
    return names if len(names) <= _MAX_CHOICES else None


def one_of_field(rows: QuerySet[Any], **options: Any) -> forms.CharField:
    """Returns a field for one row's name. The action that gets the name checks it."""
    names = _few_names(rows)
    return forms.CharField(
        max_length=200, widget=None if names is None else forms.Select(choices=[("", "---------"), *names]), **options
    )


def some_of_field(rows: QuerySet[Any], **options: Any) -> forms.Field:
    """Returns a field that is cleaned to a list of rows' names."""
    if (names := _few_names(rows)) is None:
        return NamesField(**options)
    return forms.MultipleChoiceField(choices=names, widget=forms.CheckboxSelectMultiple, **options)

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django import forms

from skills_app.models import Version

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

Document = dict[str, Any]


@dataclass(frozen=True)
class Start:
    """What the editor starts from."""

    # A manifest's document in the main form. For a new skill it has only the keys that every manifest has.
    document: Document
    base: Version | None
    # An owner who is not a developer may change only texts and settings.
    is_developer: bool
    # How many empty rows to offer for new inputs.
    new_inputs: int


@dataclass
class Row:
    """Fields that belong together, such as those of one input."""

    legend: "StrOrPromise" = ""
    fields: dict[str, forms.Field] = field(default_factory=dict)
    # A folded row opens on a click, or if one of its fields has an entry.
    is_folded: bool = False


class Section:
    """A part of the editor: its fields, filled from the manifest, and how their values go back into it.

    `write` leaves alone whatever the person has not changed, so that the diff shows nothing else.
    """

    title: "StrOrPromise"

    def __init__(self, start: Start) -> None:
        self.start = start
        self.rows = self.make_rows()

    def make_rows(self) -> list[Row]:
        raise NotImplementedError

    def write(self, document: Document, values: dict[str, Any]) -> None:
        raise NotImplementedError

    def fields_by_path(self) -> dict[str, str]:
        """Returns the field that shows a finding, for the paths in the manifest at or below which it lies."""
        return {}


class TextField(forms.CharField):
    """An optional text of several lines. A browser sends its line breaks as CRLF."""

    def __init__(self, rows: int = 2, **options: Any) -> None:
        super().__init__(required=False, widget=forms.Textarea(attrs={"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


def is_changed(typed: str, stored: Any) -> bool:
    """Compares a text with the one that filled its field, apart from the white space that a form changes."""
    return typed.split() != str(stored or "").split() or typed.count("\n") != str(stored or "").strip().count("\n")

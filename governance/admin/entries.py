"""Converts between a form's values and what a browser posts for them."""

from typing import Any

from django import forms
from django.http import QueryDict


def _text(value: Any) -> str:
    return "" if value is None else str(value).replace("\r\n", "\n").strip()


def posted_for(field: forms.BoundField) -> dict[str, list[str]]:
    """Returns what a browser would post for the field as it is shown, in a form that can be compared."""
    widget, value = field.field.widget, field.value()
    if isinstance(widget, forms.MultiWidget):
        parts = value if isinstance(value, list) else widget.decompress(value) or [None] * len(widget.widgets)
        return {f"{field.html_name}_{index}": [_text(part)] for index, part in enumerate(parts)}
    if isinstance(widget, forms.CheckboxInput):
        return {field.html_name: ["on"] if value else []}
    if getattr(widget, "allow_multiple_selected", False) or isinstance(widget, forms.MultipleHiddenInput):
        return {field.html_name: sorted(map(_text, value or ()))}
    return {field.html_name: [_text(value)]}


def as_posted(form: forms.Form) -> QueryDict:
    """Returns a copy of a bound form's data, or what a browser would post for an unbound form."""
    data = QueryDict(mutable=True)
    if form.is_bound:
        data.update(form.data)
        return data
    for field in form:
        post_again(data, field)
    return data


def post_again(data: QueryDict, field: forms.BoundField) -> None:
    """Sets the field's value in `data` to the one that `field` shows."""
    for name, values in posted_for(field).items():
        if values:
            data.setlist(name, values)
        else:
            data.pop(name, None)

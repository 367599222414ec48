"""Notices that a form's subject was changed while the form was open, and merges that change with the entries."""

import json
from collections.abc import Mapping

from django import forms
from django.forms.utils import pretty_name
from django.http import QueryDict
from django.utils.translation import gettext as _

from governance.admin.entries import as_posted, post_again, posted_for
from governance.admin.forms import SEEN, ActionForm, state_hash
from governance.submissions import NOT_ENTRIES, SUBMISSION


def read_state(data: QueryDict) -> dict[str, str]:
    try:
        seen = json.loads(data.get(SEEN) or "{}")
    except (ValueError, RecursionError):
        return {}
    return seen if isinstance(seen, dict) else {}


def has_changed(seen: dict[str, str], now: dict[str, str]) -> bool:
    return any(seen.get(name) != value for name, value in now.items())


def merged(posted: ActionForm, unbound: ActionForm, seen: dict[str, str]) -> ActionForm:
    """Returns the posted form with the other person's values in the fields that this person left alone.

    A field that both have changed keeps this person's entry, and gets an error that gives the other value.
    """
    data, now, notes, clashes = as_posted(posted), unbound.state(), {}, {}
    for theirs in unbound.visible_fields():
        name = theirs.name
        if name not in seen or name not in posted.fields or now.get(name) == seen[name]:
            continue
        if (mine := state_hash(posted_for(posted[name]))) == seen[name]:
            post_again(data, theirs)
            notes[name] = _("This was changed meanwhile, and now shows the new value.")
        elif mine != now.get(name):
            value = " ".join(text for texts in posted_for(theirs).values() for text in texts) or _("(empty)")
            clashes[name] = _("Someone changed this to “%(value)s” meanwhile. Yours would replace it.") % {
                "value": value
            }
    form = type(posted)(posted.actor, unbound.subject, data=data, files=posted.files)
    for name, note in notes.items():
        form.fields[name].changed_meanwhile = note  # type: ignore[attr-defined]
    for name, clash in clashes.items():
        form.add_error(name, clash)
    return form


def entries_to_copy(data: QueryDict, fields: Mapping[str, forms.Field]) -> list[tuple[str, str]]:
    """Returns each entry under its label, but no secret. It is for a form that cannot be built without its subject."""
    hidden = {SEEN, SUBMISSION, *NOT_ENTRIES}
    hidden |= {name for name, each in fields.items() if isinstance(each.widget, forms.PasswordInput)}
    labels = {name: each.label for name, each in fields.items()}
    return [
        (str(labels.get(name) or pretty_name(name)), "\n".join(values))
        for name, values in data.lists()
        if name not in hidden and any(values)
    ]

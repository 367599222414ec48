"""Notices that a form's subject was changed while the form was open, and merges that change with the entries."""

import json

from django.http import QueryDict
from django.utils.translation import gettext as _

from governance.admin.entries import as_posted, post_again, posted_for
from governance.admin.forms import SEEN, ActionForm, state_hash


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

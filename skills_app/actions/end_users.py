from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django.conf import settings

from policies.models import Actor, EndUser
from policies.roles import Power
from skills_app.actions.base import invalid, require
from skills_app.changes import change
from skills_app.contracts.jsontext import JsonError, check_value, to_json
from skills_app.contracts.placement import CONTROL_CHARACTER
from skills_app.contracts.redaction import Secrets, redact
from skills_app.messages import msg, shorten

PROFILE_FIELDS = ("internal", "timezone", "language", "access_level", "attributes")

_time_zones = cache(available_timezones)


def _facts(user: EndUser) -> dict[str, Any]:
    # The log outlives a profile, so it names the attributes without their values.
    return {name: getattr(user, name) for name in PROFILE_FIELDS} | {"attributes": sorted(user.attributes)}


def _check(user: EndUser) -> None:
    if not 0 < len(user.user_id) <= 200 or CONTROL_CHARACTER.search(user.user_id):
        raise invalid("id", msg("That cannot be a user's id."), msg("Use 1 to 200 characters on one line."))
    if user.timezone not in _time_zones():
        problem = msg("{zone!r} is not a time zone.", zone=shorten(user.timezone, 64))
        raise invalid("timezone", problem, msg("Use a name such as Asia/Shanghai or UTC."))
    try:
        check_value(user.attributes, settings.LIMITS.nesting)
        usable = isinstance(user.attributes, dict) and bool(to_json(user.attributes))
    except (JsonError, ValueError):
        usable = False
    if not usable:
        raise invalid(
            "attributes", msg("The attributes are not a plain JSON object."), msg('Write {{"name": "value"}}.')
        )
    if redact(user.attributes, None, Secrets()) != user.attributes:
        problem = msg("An attribute is named like a credential, and attributes are stored as plain text.")
        raise invalid("attributes", problem, msg("Leave passwords, keys and tokens out of a profile."))


def save_end_user(*, actor: Actor, user_id: str, **profile: Any) -> tuple[EndUser, bool]:
    """Replaces the whole profile: what is not given goes back to its default."""
    require(actor, Power.EDIT_END_USERS)
    user = EndUser(user_id=user_id, **profile)
    _check(user)
    with change(actor) as current:
        earlier = EndUser.objects.filter(user_id=user_id).first()
        if earlier:
            user.pk = earlier.pk
        user.save()
        current.record("end_user.saved", user, _facts(earlier) if earlier else None, _facts(user))
    return user, earlier is None

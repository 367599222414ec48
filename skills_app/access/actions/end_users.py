from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django.conf import settings

from policies.models import Actor, Connection, Consent, EndUser
from policies.models.end_users import PROFILE_FIELDS, as_compared
from policies.roles import RolePermission
from skills_app.access.actions.account_changes import require_snapshot
from skills_app.access.actions.connections import remove_all_connections
from skills_app.access.actions.unstarted_calls import cancel_unstarted_calls
from skills_app.access.directory import leaver_with
from skills_app.access.erasures import begin_erasure, finish_erasure, payloads_of
from skills_app.access.user_ids import check_user_id
from skills_app.calls.errors import user_inactive
from skills_app.calls.snapshot.cache import PROFILES, keys_of_consent
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import Change, RowChange, change, row_change
from skills_app.formats.jsontext import JsonError, check_value, to_json
from skills_app.messages import msg, shorten
from skills_app.models import Call, ShadowSample, StepResult
from skills_app.rights import require_permission
from skills_app.schemas.redaction import Secrets, redact

_time_zones = cache(available_timezones)


def _facts(user: EndUser) -> dict[str, Any]:
    # Erasing a user does not erase the audit log, so the log gets the attributes' names without their values.
    return {name: getattr(user, name) for name in PROFILE_FIELDS} | {"attributes": sorted(user.attributes)}


def check_plain_json(field: str, value: Any) -> None:
    try:
        check_value(value, settings.LIMITS.nesting)
        to_json(value)
    except (JsonError, ValueError):
        problem = msg("The {field} are not plain JSON.", field=field)
        raise invalid(field, problem, msg('Write {{"name": "value"}}.')) from None
    if redact(value, None, Secrets(), for_caller=True) != value:
        problem = msg("One of the {field} is named like a credential, and they are stored as plain text.", field=field)
        raise invalid(field, problem, msg("Leave passwords, keys and tokens out."))


def check_time_zone(field: str, zone: str) -> None:
    if zone not in _time_zones():
        problem = msg("{zone!r} is not a time zone.", zone=shorten(zone, 64))
        raise invalid(field, problem, msg("Use a name such as Asia/Shanghai or UTC."))


def _check(user: EndUser) -> None:
    check_user_id("id", user.user_id)
    check_time_zone("timezone", user.timezone)
    if not isinstance(user.attributes, dict):
        raise invalid("attributes", msg("The attributes are not a JSON object."), msg('Write {{"name": "value"}}.'))
    check_plain_json("attributes", user.attributes)


def save_end_user(*, actor: Actor, user_id: str, active: bool | None = None, **profile: Any) -> tuple[EndUser, bool]:
    """Replaces the whole profile and says if it was created. An omitted field is reset, except for `active`."""
    require_permission(actor, RolePermission.EDIT_END_USERS)
    user = EndUser(user_id=user_id, **profile)
    _check(user)
    if active is None or EndUser.deactivated(user_id).exists() != active:
        with row_change(actor) as saving:
            return user, _save_profile(saving, user)
    with change(actor) as current:  # The snapshot lists the users who are deactivated.
        if active and (leaver := leaver_with(user_id)):
            problem = msg("The directory has deactivated this user, whose account is {name}.", name=leaver)
            raise invalid(
                "active", problem, msg("Activate them in the directory, or have an admin activate the account.")
            )
        is_new = _save_profile(current, user)
        set_user_active(current, user_id, active=active, directly=True)
    user.active = active
    return user, is_new


def _save_profile(current: RowChange, user: EndUser) -> bool:
    profile = {name: getattr(user, name) for name in PROFILE_FIELDS}
    stored, is_new = EndUser.objects.select_for_update().get_or_create(profile, user_id=user.user_id)
    user.pk, user.active = stored.pk, stored.active
    if not is_new:
        user.save(update_fields=PROFILE_FIELDS)
    current.record("end_user.saved", user, None if is_new else _facts(stored), _facts(user))
    current.invalidate(PROFILES.key(user.user_id))
    return is_new


def set_user_active(current: RowChange, user_id: str, *, active: bool, directly: bool = False) -> None:
    """Without `directly`, the change follows one to an account, and does not undo a direct deactivation."""
    deactivations = list(EndUser.deactivated(user_id).values_list("is_deactivated_directly", flat=True))
    if bool(deactivations) != active or (any(deactivations) and not directly):
        return
    require_snapshot(current).touch_access()
    if active:
        EndUser.deactivated(user_id).update(active=True, is_deactivated_directly=False)
    else:
        EndUser.objects.update_or_create(
            user_id=user_id, defaults={"active": False, "is_deactivated_directly": directly}
        )
        cancel_unstarted_calls(
            "user_id", lambda its_user: as_compared(its_user) == as_compared(user_id), user_inactive()
        )
        remove_all_connections(current, user_id, msg("The end user has been deactivated."), ignores_case="@" in user_id)
    action = "end_user.activated" if active else "end_user.deactivated"
    current.record(action, user_id, {"active": not active}, {"active": active})


def erase_end_user(*, actor: Actor, user_id: str, reason: str = "", must_exist: bool = False) -> dict[str, int]:
    """Returns the numbers of rows erased. Call records, the audit log and spending are kept, with the user's id."""
    require_permission(actor, RolePermission.ERASE_END_USERS)
    check_user_id("id", user_id)
    payloads = payloads_of(user_id).count()  # Counting takes too long to hold the lock for.
    with change(actor) as current:
        models = EndUser, Consent, Connection, Call
        if must_exist and not any(model.objects.filter(user_id=user_id).exists() for model in models):
            problem = msg("There is no such user: no profile, consent, connection or call has this id.")
            raise invalid("user_id", problem, msg("Check it. Upper and lower case differ."))
        erased, erasure = _erase_own_rows(current, user_id, reason, payloads), begin_erasure(user_id)
    finish_erasure(erasure)
    return erased


def erase_rows(current: Change, user_id: str, reason: str) -> None:
    """Erases a user in one transaction, which only suits a database that serves no calls."""
    _erase_own_rows(current, user_id, reason, payloads_of(user_id).count())
    for model in (StepResult, ShadowSample):
        model.objects.filter(call__user_id=user_id).delete()
    payloads_of(user_id).delete()


def _erase_own_rows(current: Change, user_id: str, reason: str, payloads: int) -> dict[str, int]:
    inactive = EndUser.objects.filter(user_id=user_id, active=False).first()
    cancel_unstarted_calls("user_id", lambda its_user: its_user == user_id)
    current.invalidate(PROFILES.key(user_id))
    consents = list(Consent.objects.filter(user_id=user_id).only("user_id", "agent_id"))
    current.invalidate(*(key for consent in consents for key in keys_of_consent(consent)))
    remove_all_connections(current, user_id, reason)
    erased = {
        "payloads": payloads,
        "consents": Consent.objects.filter(pk__in=[consent.pk for consent in consents]).delete()[0],
        "profiles": EndUser.objects.filter(user_id=user_id).delete()[0],
    }
    if inactive:  # Without this row, agents could call for the deactivated user again.
        EndUser.objects.create(user_id=user_id, active=False, is_deactivated_directly=inactive.is_deactivated_directly)
    current.record("end_user.erased", user_id, before=erased, reason=reason)
    current.touch_access()
    return erased

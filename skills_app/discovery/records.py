"""Which records of calls an account may read."""

import json
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from policies.models import Account
from policies.roles import Power
from skills_app.models import Call, CallPayload, Skill
from skills_app.rights import may_release


def visible_calls(account: Account) -> QuerySet[Call]:
    return Call.objects.all() if account.may(Power.READ_CATALOG) else Call.objects.filter(agent=account)


def may_read_payload(account: Account, call: Call) -> bool:
    return account.may(Power.READ_PAYLOADS) or call.agent_id == account.pk


def may_settle(account: Account, call: Call) -> bool:
    if account.may(Power.STOP_ANY_SKILL):
        return True
    return any(may_release(account, skill) for skill in Skill.objects.filter(name=call.skill_name))


def visible_payload(account: Account, call: Call) -> dict[str, Any] | None:
    """The redacted input and outcome. None when the account may not read them, or they are no longer kept."""
    # Nobody could find out whether a call took effect without knowing what it asked for. Such a call has no output.
    may_read = may_read_payload(account, call) or (call.is_unsettled and may_settle(account, call))
    try:
        payload = call.payload if may_read else None
    except CallPayload.DoesNotExist:
        return None
    if payload is None or not (payload.input or payload.outcome):
        return None
    if payload.erase_at and payload.erase_at <= timezone.now():
        return None
    return {"input": json.loads(payload.input or "null"), "outcome": json.loads(payload.outcome or "null")}

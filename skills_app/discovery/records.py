"""Which records of calls an account may read."""

import json
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from policies.models import Account
from policies.roles import Power
from skills_app.models import Call, CallPayload


def visible_calls(account: Account) -> QuerySet[Call]:
    return Call.objects.all() if account.may(Power.READ_CATALOG) else Call.objects.filter(agent=account)


def may_read_payload(account: Account, call: Call) -> bool:
    return account.may(Power.READ_PAYLOADS) or call.agent_id == account.pk


def visible_payload(account: Account, call: Call) -> dict[str, Any] | None:
    """The redacted input and outcome. None when the account may not read them, or they are no longer kept."""
    try:
        payload = call.payload if may_read_payload(account, call) else None
    except CallPayload.DoesNotExist:
        return None
    if payload is None or not (payload.input or payload.outcome):
        return None
    if payload.erase_at and payload.erase_at <= timezone.now():
        return None
    return {"input": json.loads(payload.input or "null"), "outcome": json.loads(payload.outcome or "null")}

"""Which records of calls an account may read."""

import json
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from policies.models import Account
from policies.roles import Power
from skills_app.contracts.redaction import Secrets, redact
from skills_app.infra.encryption import unseal
from skills_app.models import Call, CallPayload, Skill, Version
from skills_app.rights import may_release


def visible_calls(account: Account) -> QuerySet[Call]:
    return Call.objects.all() if account.may(Power.READ_CATALOG) else Call.objects.filter(agent=account)


def may_read_payload(account: Account, call: Call) -> bool:
    return account.may(Power.READ_PAYLOADS) or call.agent_id == account.pk


def is_own_call(account: Account, call: Call) -> bool:
    return call.agent_id == account.pk or (bool(call.user_id) and call.user_id == account.user_id)


def may_decide(account: Account, call: Call) -> bool:
    """Approve, reject or settle."""
    if account.may(Power.STOP_ANY_SKILL):
        return True
    return any(may_release(account, skill) for skill in Skill.objects.filter(name=call.skill_name))


def visible_payload(account: Account, call: Call) -> dict[str, Any] | None:
    """The redacted input and outcome. None when the account may not read them, or they are no longer kept."""
    # Nobody could decide or settle a call without knowing what it asked for. Such a call has no output.
    may_read = may_read_payload(account, call) or (
        (call.is_unsettled or call.is_awaiting) and may_decide(account, call)
    )
    return _payload_of(call) if may_read else None


def held_payloads(to_decide: QuerySet[Call], most: int) -> list[tuple[Call, dict[str, Any] | None]]:
    """Of calls that the reader may approve."""
    return [(call, _payload_of(call)) for call in to_decide.select_related("payload")[:most]]


def _payload_of(call: Call) -> dict[str, Any] | None:
    try:
        payload = call.payload
    except CallPayload.DoesNotExist:
        return None
    if not payload.input and call.is_awaiting:
        return _from_working_copy(call, payload.sealed)
    if not (payload.input or payload.outcome):
        return None
    if payload.erase_at and payload.erase_at <= timezone.now():
        return None
    return {"input": json.loads(payload.input or "null"), "outcome": json.loads(payload.outcome or "null")}


def _from_working_copy(call: Call, sealed: str) -> dict[str, Any] | None:
    """For a skill that retains nothing."""
    version, hidden = Version.objects.filter(skill__name=call.skill_name, digest=call.digest).first(), Secrets()
    if version is None:
        return None
    return {
        "input": hidden.scrub(redact(json.loads(unseal(sealed)), version.manifest.input_schema, hidden)),
        "outcome": None,
    }


def context_around(call: Call, each_way: int) -> list[Call]:
    """The nearest calls of its context, and itself, oldest first."""
    if not call.context_id:
        return []
    others = Call.objects.filter(context_id=call.context_id).defer("audit_trail")
    earlier = list(others.filter(pk__lt=call.pk)[:each_way])
    return [*reversed(earlier), call, *others.filter(pk__gt=call.pk).order_by("id")[:each_way]]

"""Which records of calls an account may read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet

from policies.models import Account, EndUser
from policies.roles import RolePermission
from skills_app.calls.checks.identity import Identity, user_for_reading
from skills_app.calls.errors import unauthenticated
from skills_app.calls.history.approvers import Approver
from skills_app.calls.ownership import consents_valid, own_calls_filter
from skills_app.calls.requests import NamedUser
from skills_app.calls.results.stored_results import is_record_withheld
from skills_app.calls.runtime import Runtime, current_runtime, current_snapshot
from skills_app.calls.storage.samples import read_stored_input
from skills_app.formats.jsontext import from_json
from skills_app.infra import clock
from skills_app.infra.encryption import decrypt
from skills_app.models import Call, CallPayload, Skill, Version
from skills_app.models.calls import UNSETTLED
from skills_app.rights import may_release
from skills_app.schemas.redaction import Secrets, redact

_NOBODY = NamedUser()


def visible_calls(account: Account, named: NamedUser = _NOBODY) -> QuerySet[Call]:
    """Returns the calls that the account may list. An agent identifies its end user as it does in a call."""
    if account.may(RolePermission.READ_CATALOG):
        return Call.objects.all()
    runtime = current_runtime()
    user_id = runtime.submit(_user_of(runtime, account.pk, named)).result()
    return Call.objects.filter(agent=account, **own_calls_filter(account.user_source, user_id))


async def _user_of(runtime: Runtime, account_id: int, named: NamedUser) -> str:
    snapshot = await runtime.catalog.reread()
    if (caller := snapshot.callers.get(account_id)) is None:
        raise unauthenticated()
    return await user_for_reading(runtime, Identity(snapshot, caller, None), named)


def recent_calls_for(user_id: str, count: int) -> QuerySet[Call]:
    """Returns an end user's latest calls, with the steps and fallbacks that ran for them."""
    # Only `call_by_user` gives this order. For an equality, PostgreSQL may read everyone's calls, newest first.
    calls = Call.objects.filter(user_id__range=(user_id, user_id)).order_by("-user_id", "-id")
    return calls.defer("audit_trail")[:count]


def may_read_payload(account: Account, call: Call) -> bool:
    if account.may(RolePermission.READ_PAYLOADS):
        return True
    inactive = EndUser.objects.filter(user_id=call.user_id, active=False)
    if call.agent_id != account.pk or not consents_valid(call.consent_ids) or inactive.exists():
        return False
    return not is_record_withheld(current_snapshot(), call)


def may_settle(account: Account, call: Call) -> bool:
    if account.may(RolePermission.STOP_ANY_SKILL):
        return True
    return any(may_release(account, skill) for skill in Skill.objects.filter(name=call.skill_name))


def visible_payload(account: Account, call: Call) -> dict[str, Any] | None:
    """Returns the redacted input and outcome, or None if the account may not read them or they have been erased."""
    if may_read_payload(account, call):
        return _payload_of(call, with_server_output=account.may(RolePermission.READ_PAYLOADS))
    # Whoever approves or settles a call must see its input. Such a call has no output to reveal.
    if call.is_awaiting:
        return _payload_of(call) if Approver(account).may_decide(call) else None
    return _payload_of(call) if call.is_unsettled and may_settle(account, call) else None


def input_to_decide(call: Call) -> dict[str, Any] | None:
    """Returns a waiting call's redacted input. It checks no permission: the reader must be one of its approvers."""
    payload = _payload_of(call)
    # The call may have run since it was read, and its approver may not see its outcome.
    return payload and payload | {"outcome": None}


def with_payloads(to_decide: QuerySet[Call], max_rows: int) -> list[tuple[Call, dict[str, Any] | None]]:
    """Returns each call with its payload. It checks no permission, so pass only calls that the reader may approve."""
    return [(call, _payload_of(call)) for call in to_decide.select_related("payload")[:max_rows]]


def _payload_of(call: Call, *, with_server_output: bool = False) -> dict[str, Any] | None:
    try:
        payload = call.payload
    except CallPayload.DoesNotExist:
        return None
    if not payload.input and call.is_awaiting:
        return _from_encrypted_input(call, payload.sealed)
    if not (payload.input or payload.outcome):
        return None
    if payload.erase_at and payload.erase_at <= clock.now():
        return None
    outcome = from_json(payload.outcome or "null")
    if outcome and not with_server_output:
        # A stdio server may serve other callers too, so what it printed is not even for the call's own agent.
        outcome.pop("server_output", None)
    given, is_sample = read_stored_input(payload.input)
    sampled = {"input": is_sample, "outcome": outcome and outcome.get("execution_metadata", {}).get("sample")}
    return {"input": given, "outcome": outcome, "samples": [part for part in sampled if sampled[part]]}


def _from_encrypted_input(call: Call, encrypted: str) -> dict[str, Any] | None:
    """Decrypts and redacts the input of a waiting call whose skill retains no payloads."""
    version, hidden = Version.objects.filter(skill__name=call.skill_name, digest=call.digest).first(), Secrets()
    if version is None:
        return None
    redacted = redact(from_json(decrypt(encrypted)), version.manifest.input_schema, hidden)
    return {"input": hidden.scrub(redacted), "outcome": None}


def unknown_writes(calls: Sequence[Call]) -> dict[Call, list[Call]]:
    """Maps each unsettled call to the steps or fallbacks whose writes are in doubt, or to itself if it has none.

    These are the ids to look for at the upstream, which gets the id of the sending call and never that of its parent.
    """
    found: dict[Call, list[Call]] = {call: [] for call in calls}
    level = [(call, call) for call in calls if call.is_unsettled]
    in_doubt = UNSETTLED | Q(ended_at=None, sent_at__isnull=False)
    while level:
        children = defaultdict(list)
        for child in Call.objects.filter(in_doubt, parent__in=[call for _, call in level]).order_by("id"):
            children[child.parent_id].append(child)
        for top, call in level:
            found[top] += [] if children[call.pk] else [call]
        level = [(top, child) for top, call in level for child in children[call.pk]]
    return found


def neighbouring_calls(call: Call, each_way: int) -> list[Call]:
    """Returns the call and its nearest neighbours in the same context, oldest first."""
    if not call.context_id:
        return []
    # The ids are sorted first, which needs only the index.
    ids = Call.objects.filter(context_id=call.context_id).values("pk")
    nearest = ids.filter(pk__lt=call.pk)[:each_way], ids.filter(pk__gt=call.pk).order_by("id")[:each_way]
    earlier, later = (Call.objects.filter(pk__in=each).defer("audit_trail").order_by("id") for each in nearest)
    return [*earlier, call, *later]

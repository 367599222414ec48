"""Has providers revoke the tokens of removed connections. A provider that is away is tried again for a week."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from dataclasses import asdict
from datetime import timedelta

from policies.models import PROVIDER, Revocation
from policies.providers import ProviderClient, ProviderEntry
from skills_app.calls.connections.provider_requests import GrantRefusedError, revoke_token
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.connections import decrypt_tokens
from skills_app.changes.transaction import row_change
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.clock import now
from skills_app.infra.encryption import decrypt, encrypt

logger = logging.getLogger(__name__)

_AT_ONCE = 20
_FIRST_WAIT, _LONGEST_WAIT, _GIVE_UP_AFTER = timedelta(seconds=5), timedelta(hours=1), timedelta(days=7)
# If a worker dies while it sends a revocation, another sends it after this long.
_CLAIMED_FOR = timedelta(minutes=3)


def queue_revocations(provider: ProviderEntry, encrypted_tokens: Iterable[str]) -> None:
    """Call it in the transaction that removes the connections."""
    if provider.client.revoke_url:
        shared = {"provider_name": provider.name, "encrypted_client": encrypt(to_json(asdict(provider.client)))}
        rows = (Revocation(encrypted_tokens=each, **shared) for each in encrypted_tokens)
        Revocation.objects.bulk_create(rows, batch_size=500)


async def send_revocations(runtime: Runtime) -> None:
    while not runtime.stopping and (due := await runtime.job_database.run(_claim_due)):
        await asyncio.gather(*(_send(runtime, revocation) for revocation in due))


def _claim_due() -> list[Revocation]:
    due = Revocation.objects.filter(due_at__lte=now()).order_by("due_at")[:_AT_ONCE]
    claim = {"due_at": now() + _CLAIMED_FOR}
    return [each for each in due if Revocation.objects.filter(pk=each.pk, due_at=each.due_at).update(**claim)]


async def _send(runtime: Runtime, revocation: Revocation) -> None:
    client = ProviderClient(**from_json(decrypt(revocation.encrypted_client)))
    access_token, refresh_token = decrypt_tokens(revocation.encrypted_tokens)
    try:
        # Not every provider ends the access token together with the refresh token.
        for kind, token in (("refresh_token", refresh_token), ("access_token", access_token)):
            with contextlib.suppress(GrantRefusedError):  # The provider no longer knows it, or never revokes its kind.
                if token:
                    await revoke_token(runtime, client, token, kind)
    except SkillwardError as error:
        await runtime.job_database.run(_postpone, revocation, error.message)
    else:
        await runtime.job_database.run(revocation.delete)


def _postpone(revocation: Revocation, problem: str) -> None:
    if now() - revocation.created_at < _GIVE_UP_AFTER:
        wait = min(_FIRST_WAIT * 2 ** min(revocation.attempts, 20), _LONGEST_WAIT)
        Revocation.objects.filter(pk=revocation.pk).update(attempts=revocation.attempts + 1, due_at=now() + wait)
        if not revocation.attempts:
            logger.warning("A token could not be revoked at %s yet. %s", revocation.provider_name, problem)
        return
    with row_change(PROVIDER) as current:
        current.record("provider.revocation_failed", revocation.provider_name, reason=problem)
        revocation.delete()

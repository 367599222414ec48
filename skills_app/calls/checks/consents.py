"""Works out whether a call's end user has consented to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from policies.consents import ConsentEntry, applicable_consents, missing_scopes
from policies.models import UserSource
from skills_app.calls.checks.users import IdentifiedUser, UnprovenUserError, needs_consent_tokens
from skills_app.calls.live import LiveCall, now
from skills_app.calls.snapshot.cache import CONSENTS, VALID_CONSENTS, RowCache, agent_and_user
from skills_app.calls.snapshot.entries import Caller
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import is_signed, sign
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.processes.web_url import web_url

CONSENT_PAGE = "/consents"
_TOKEN = re.compile(r"swc_([0-9a-f]{32})\.([0-9a-f]{64})")
MAX_TOKENS = 50


def _signed_facts(consent: ConsentEntry) -> tuple[Any, ...]:
    return consent.id, consent.user_id, consent.agent_id, consent.scopes, consent.expires_at.timestamp()


def token_for(consent: ConsentEntry) -> str:
    return f"swc_{UUID(consent.id).hex}.{sign('consent', *_signed_facts(consent))}"


def _still_valid(consents: Sequence[ConsentEntry]) -> list[ConsentEntry]:
    return [consent for consent in consents if consent.state_at(now()) == "valid"]


def consents_needed(manifest: Manifest, caller: Caller, user_id: str) -> list[str]:
    """Only an agent that is not the user's own needs their consent to use their connections."""
    if manifest.connections and not caller.belongs_to(user_id):
        return manifest.consents_with_connections
    return manifest.consents


def consent_required(
    cause: str, agent: str, scopes: Sequence[str], needed: Sequence[str] = (), *, needs_tokens: bool = True
) -> SkillwardError:
    """`scopes` are those that are missing. The link asks for all that are `needed`, so that one token is enough."""
    query = urlencode({"agent": agent, "scope": needed or scopes}, doseq=True)
    url = f"{web_url()}{CONSENT_PAGE}?{query}"
    if scopes:
        cause = msg("{cause} It needs the user's consent to: {scopes}.", cause=cause, scopes=", ".join(scopes))
    suggestion = msg(
        "Ask the user to give consent at {url} or in their application. Then find it with GET /api/v1/consents, "
        "collect its token with GET /api/v1/consents/ID/token, and send that as X-User-Consent-Token.",
        url=url,
    )
    if not needs_tokens:
        suggestion = msg("Ask the user to give consent at {url} or in their application. Then call it again.", url=url)
    details = [{"scope": scope, "url": url} for scope in scopes] or [{"url": url}]
    return SkillwardError(Code.CONSENT_REQUIRED, cause, suggestion, details=details)


@dataclass(frozen=True)
class ConsentChecker:
    """Checks the consents of one caller's end users."""

    rows: RowCache
    caller: Caller

    async def read_tokens(self, header: str) -> list[ConsentEntry]:
        """Returns the consents of the comma-separated tokens, in their order. One bad token refuses them all."""
        tokens = list(dict.fromkeys(filter(None, map(str.strip, header.split(",")))))
        if len(tokens) > MAX_TOKENS:
            raise UnprovenUserError(msg("A request may have at most {limit} consent tokens.", limit=MAX_TOKENS))
        parsed = [_TOKEN.fullmatch(token) for token in tokens]
        ids = [str(UUID(parts[1])) for parts in parsed if parts]
        found = {UUID(each.id).hex: each for each in await self.by_id(ids)}
        consents = []
        for position, parts in enumerate(parsed, 1):
            if parts and (consent := found.get(parts[1])) and self._was_given(consent, parts[2]):
                consents.append(consent)
            elif len(tokens) == 1:
                raise UnprovenUserError(msg("The consent token is not one that was given to this agent."))
            else:
                cause = msg("Consent token number {number} is not one that was given to this agent.", number=position)
                raise UnprovenUserError(cause)
        if len({consent.user_id for consent in consents}) > 1:
            raise UnprovenUserError(msg("The consent tokens are for different users."))
        return consents

    def _was_given(self, consent: ConsentEntry, signature: str) -> bool:
        return consent.agent_id == self.caller.id and is_signed(signature, "consent", *_signed_facts(consent))

    async def by_id(self, ids: Sequence[str]) -> list[ConsentEntry]:
        return await self.rows.get_many(CONSENTS, ids) if ids else []

    async def check(
        self, user: IdentifiedUser, needed: Sequence[str], *, skips_ended: bool = False
    ) -> list[ConsentEntry]:
        """Returns the consents that the call runs under. Raises if a scope is missing, or all of them have ended.

        With `skips_ended`, they may all have ended, unless the caller needs a consent to name its user.
        """
        caller, presented, valid = self.caller, user.presented, _still_valid(user.presented)
        needs_tokens = needs_consent_tokens(caller, user.proof)
        if not valid and not (skips_ended and (user.proof or caller.user_source != UserSource.TOKEN)):
            self._require_valid(presented, user.proof, needed)
        if not valid and not needs_tokens:
            valid = await self._own_consents(user.id)
        if not (missing := missing_scopes(valid, needed)):
            return applicable_consents(valid, needed)
        ended = [each for each in presented if not set(missing).isdisjoint(each.scopes)]
        self._require_valid(ended, user.proof, missing, needed)
        covers_others = presented or applicable_consents(valid, needed)
        cause = msg("The consent does not cover this skill.") if covers_others else msg("This call has no consent.")
        raise consent_required(cause, caller.name, missing, needed, needs_tokens=needs_tokens)

    async def _own_consents(self, user_id: str) -> list[ConsentEntry]:
        return _still_valid(await self.rows.get(VALID_CONSENTS, agent_and_user(self.caller.id, user_id)))

    async def lost_scopes(self, user: IdentifiedUser) -> frozenset[str]:
        """Returns the scopes that only consents which have ended would give."""
        valid = _still_valid(user.presented)
        if user.presented and not valid and not needs_consent_tokens(self.caller, user.proof):
            valid = await self._own_consents(user.id)
        return frozenset(missing_scopes(valid, [scope for consent in user.presented for scope in consent.scopes]))

    async def check_again(self, call: LiveCall, needed: Sequence[str]) -> list[ConsentEntry]:
        if len(consents := await self.by_id(call.consent_ids)) < len(call.consent_ids):
            needs_tokens = needs_consent_tokens(self.caller, call.user_proof)
            raise consent_required(
                msg("The consent has been erased."), self.caller.name, needed, needs_tokens=needs_tokens
            )
        self._require_valid(consents, call.user_proof, needed)
        return consents

    def _require_valid(
        self, consents: Sequence[ConsentEntry], proof: str, scopes: Sequence[str], needed: Sequence[str] = ()
    ) -> None:
        for consent in consents:
            if consent.state_at(now()) != "valid":
                cause = msg("The consent has been revoked.") if consent.revoked_at else msg("The consent has expired.")
                needs_tokens = needs_consent_tokens(self.caller, proof)
                raise consent_required(cause, self.caller.name, scopes, needed, needs_tokens=needs_tokens)

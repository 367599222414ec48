"""Works out which end user a request is for, and what proves it."""

from collections.abc import Sequence

from msgspec import Struct

from policies.consents import ConsentEntry
from policies.models import UserSource
from skills_app.calls.live import now
from skills_app.calls.snapshot.entries import Caller
from skills_app.calls.user_tokens import TokenUser
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import UserProof


class UnprovenUserError(Exception):
    """The end user is not proven. Code that knows which scopes to ask for turns this message into a refusal."""


class IdentifiedUser(Struct, frozen=True):
    id: str = ""
    # A `UserProof`, or "" if there is only the agent's word.
    proof: str = ""
    # The consents of the request's consent tokens, which may have ended.
    presented: Sequence[ConsentEntry] = ()
    # The groups that X-User-Token gives.
    groups: Sequence[str] = ()


def needs_consent_tokens(caller: Caller, proof: str) -> bool:
    """Returns False if the user's consents to the agent apply without their tokens."""
    return caller.user_source != UserSource.FIXED and proof != UserProof.USER_TOKEN


def identify_user(
    caller: Caller, named: str, presented: Sequence[ConsentEntry], from_token: TokenUser | None
) -> IdentifiedUser:
    """Raises unless the key, X-User-ID, the consent tokens and X-User-Token all name the same user, or none."""
    by_consent, groups = presented[0].user_id if presented else "", from_token.groups if from_token else ()
    if caller.user_source == UserSource.FIXED:
        if not {named, by_consent, from_token.id if from_token else ""} <= {"", caller.user_id}:
            raise _another_user(caller)
        proof = UserProof.CLIENT if caller.client else UserProof.KEY
        return IdentifiedUser(caller.user_id, proof.value, presented, groups)
    if from_token:
        if not {named, by_consent} <= {"", from_token.id}:
            cause = msg("X-User-ID or a consent token names another user than X-User-Token does.")
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Leave out X-User-ID and X-User-Consent-Token."))
        return IdentifiedUser(from_token.id, UserProof.USER_TOKEN.value, presented, groups)
    if not presented:
        if named and caller.user_source == UserSource.TOKEN:
            raise UnprovenUserError(msg("This agent may name a user only by a consent token."))
        return IdentifiedUser(named, UserProof.ACCOUNT.value if caller.belongs_to(named) else "")
    if named and named != by_consent:
        raise UnprovenUserError(msg("The consent token is for another user than X-User-ID names."))
    is_proven = any(consent.state_at(now()) == "valid" for consent in presented)
    return IdentifiedUser(by_consent, UserProof.CONSENT.value if is_proven else "", presented)


def _another_user(caller: Caller) -> SkillwardError:
    cause = msg("This key always acts for its own end user, and another was named.")
    if caller.client:
        cause = msg("This client always acts for the person who signed in, and another user was named.")
    return SkillwardError(Code.FORBIDDEN, cause, msg("Leave out X-User-ID, X-User-Token and X-User-Consent-Token."))

"""The link at which a user connects an account, and the error that carries it."""

from collections.abc import Sequence
from urllib.parse import urlencode

from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import is_signed, sign
from skills_app.messages import msg
from skills_app.processes.web_url import web_url

CONNECTION_PAGE = "/me/connections/"
_PURPOSE = "connection link"


def callback_url(server_url: str, provider: str) -> str:
    """Each provider has its own redirect URI, so that one provider's code is never taken for another's."""
    return f"{server_url}{CONNECTION_PAGE}{provider}/callback"


def is_link_for(signature: str, provider: str, user_id: str, scopes: Sequence[str]) -> bool:
    return is_signed(signature, _PURPOSE, provider, user_id, sorted(scopes))


def connection_required(
    cause: str, provider: str, user_id: str, scopes: Sequence[str], *, rejected: str = ""
) -> SkillwardError:
    """The link does not name its user, and gives no access by itself. The signature lets only that user follow it.

    `rejected` is the identity of a connection that the upstream did not accept, so that the page can say so.
    """
    query = {"scope": scopes, "for": sign(_PURPOSE, provider, user_id, sorted(scopes))}
    query |= {"rejected": rejected} if rejected else {}
    url = f"{web_url()}{CONNECTION_PAGE}{provider}?{urlencode(query, doseq=True)}"
    suggestion = msg("Ask the user to open {url} and connect their account. Then make the same call again.", url=url)
    details = [{"provider": provider, "scopes": list(scopes), "url": url}]
    return SkillwardError(Code.CONNECTION_REQUIRED, cause, suggestion, details=details)

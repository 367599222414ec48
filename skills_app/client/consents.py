"""Finds the tokens of the consents that a user has given to an agent. It only reads, so it can never give one."""

from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import urlencode

from skills_app.client.http import Response, UnreachableError, route

Getter = Callable[[str], Response]


def find_tokens(get: Getter, user: str, scopes: Collection[str]) -> str:
    """Returns the value for X-User-Consent-Token, with the newest consent for each scope that has one.

    If no scope has one, it takes the consent that allows least, since some agents need a token just to name the user.
    """
    consents, tokens, missing = list(_valid_consents(get, user)), [], set(scopes)
    for consent in consents:
        if missing.intersection(consent["scopes"]) and (token := _token_of(get, consent)):
            tokens.append(token)
            missing.difference_update(consent["scopes"])
    if tokens:
        return ",".join(tokens)
    narrowest_first = sorted(consents, key=lambda consent: len(consent["scopes"]))
    return next(filter(None, (_token_of(get, consent) for consent in narrowest_first)), "")


def _valid_consents(get: Getter, user: str) -> Iterator[dict[str, Any]]:
    """Yields the user's consents, newest first."""
    query = {"user": user, "valid": "true", "limit": "1000"}
    while page := _read(get, f"/api/v1/consents?{urlencode(query)}"):
        # The server ignores a filter that is blank, and would then list other users' consents.
        yield from (consent for consent in page["results"] if consent["user"] == user)
        if not page["next"]:
            return
        query["cursor"] = page["next"]


def _token_of(get: Getter, consent: dict[str, Any]) -> str:
    """Returns "" if the consent has just been revoked, or is another agent's."""
    return str(_read(get, "/api/v1" + route("consents", consent["id"], "token")).get("token", ""))


def _read(get: Getter, path: str) -> dict[str, Any]:
    response = get(path)
    if response.status >= 500:
        raise UnreachableError("it could not say which consents the user has given")
    return dict(response.body) if response.ok else {}

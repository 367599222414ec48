"""The four kinds of credential that an HTTP skill can send."""

import base64
from typing import Any
from urllib.parse import quote_plus, urlencode

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, parse_json
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.manifests.endpoints import source_variable
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Connections, UpstreamEffect
from skills_app.runners.targets import Target
from skills_app.schemas.redaction import Secrets

_ASSUMED_TOKEN_SECONDS = 300
_MAX_TOKEN_REPLY_BYTES = 256 * 1024


class Authenticator:
    def __init__(self, auth: dict[str, Any], endpoint: Target, token_url: Target | None, sent: Secrets) -> None:
        self._auth, self._token_url, self._sent = auth, token_url, sent
        self._values = {
            key.removesuffix("_source"): endpoint.values[source_variable(value)] if key.endswith("_source") else value
            for key, value in auth.items()
        }
        self._access_token = ""
        # For an API that takes more than one key at once.
        self._others = [(key, endpoint.values[source_variable(key["token_source"])]) for key in auth.get("also", ())]
        sent.add(*(self._values.get(key, "") for key in ("token", "password", "client_secret")))
        sent.add(*(token for _, token in self._others))

    @property
    def identity(self) -> tuple[str, ...]:
        """The same for two skills only if they sign in alike."""
        return repr(self._values), *(token for _, token in self._others)

    def _others_by(self, place: str) -> dict[str, str]:
        return {key[place]: token for key, token in self._others if place in key}

    @property
    def query(self) -> dict[str, str]:
        own = {self._auth["query_name"]: self._values["token"]} if "query_name" in self._auth else {}
        return self._others_by("query_name") | own

    async def headers(self, connections: Connections, connect_seconds: float) -> dict[str, str]:
        return self._others_by("header_name") | await self._own_header(connections, connect_seconds)

    async def _own_header(self, connections: Connections, connect_seconds: float) -> dict[str, str]:
        name = self._auth.get("header_name", "Authorization")
        match self._auth.get("type"):
            case "bearer_token":
                return {name: f"Bearer {self._values['token']}"}
            case "api_key" if "header_name" in self._auth:
                return {name: self._values["token"]}
            case "basic":
                return {name: self._basic(self._values["username"], self._values["password"])}
            case "oauth2":
                self._access_token = await connections.tokens.get(
                    self._client, lambda: self._fetch_token(connections, connect_seconds)
                )
                self._sent.add(self._access_token)
                return {name: f"Bearer {self._access_token}"}
        return {}

    def forget_token(self, connections: Connections) -> bool:
        """Drops a cached token that the upstream refused. False when there is none to renew."""
        if self._access_token:
            connections.tokens.forget(self._client, self._access_token)
        return bool(self._access_token)

    @property
    def _client(self) -> tuple[str, ...]:
        assert self._token_url
        values = self._values
        return self._token_url.url({}), values["client_id"], values["client_secret"], *values.get("scopes", ())

    def _basic(self, user: str, password: str) -> str:
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._sent.add(encoded)
        return f"Basic {encoded}"

    async def _fetch_token(self, connections: Connections, connect_seconds: float) -> tuple[str, float]:
        assert self._token_url
        client_id, secret = self._values["client_id"], self._values["client_secret"]
        form = {"grant_type": "client_credentials"}
        if scopes := self._auth.get("scopes"):
            form["scope"] = " ".join(scopes)
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        if self._auth.get("client_auth") == "body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            # RFC 6749, section 2.3.1: both are form-encoded first.
            headers["Authorization"] = self._basic(quote_plus(client_id), quote_plus(secret))
        try:
            reply = await connections.outbound.request(
                "POST",
                self._token_url.url({}),
                headers=headers,
                body=urlencode(form).encode(),
                ca_certificates=self._token_url.destination.ca_certificates,
                connect_seconds=connect_seconds,
                max_bytes=_MAX_TOKEN_REPLY_BYTES,
            )
        except (NotConnectedError, BrokenExchangeError, ReplyTooLargeError):
            raise _no_token(Code.NETWORK_ERROR, msg("it gave no usable answer"), passing=True) from None
        if reply.status != 200:
            cause = msg("it answered {status}", status=reply.status)
            raise _no_token(Code.UPSTREAM_ERROR, cause, passing=reply.status == 429 or reply.status >= 500)
        return _read_token(reply.body)


def _read_token(body: bytes) -> tuple[str, float]:
    try:
        granted = parse_json(body, settings.LIMITS.nesting)
        token, lifetime = granted["access_token"], float(granted.get("expires_in") or _ASSUMED_TOKEN_SECONDS)
        if isinstance(token, str) and token and token.isprintable():
            return token, lifetime
    except (JsonError, LookupError, TypeError, ValueError, OverflowError):
        pass
    raise _no_token(Code.UPSTREAM_ERROR, msg("its reply holds no access token"), passing=False)


def _no_token(code: Code, cause: str, *, passing: bool) -> AttemptError:
    suggestion = msg("Try again shortly.") if passing else msg("An operator must check the skill's OAuth2 client.")
    message = msg("No token came from the upstream's OAuth2 server: {cause}.", cause=cause)
    return AttemptError(SkillwardError(code, message, suggestion, retryable=passing), UpstreamEffect.NONE)

"""Where the HTTP and MCP runners get the credentials that they send to an upstream."""

import base64
import re
from abc import ABC, abstractmethod
from hashlib import sha256
from typing import Any
from urllib.parse import quote_plus, urlencode

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, parse_json
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.sessions import pool_for
from skills_app.manifests.endpoints import source_variable
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Pools, UpstreamEffect, UserConnection
from skills_app.runners.targets import Target
from skills_app.runners.timing import Attempt
from skills_app.schemas.redaction import Secrets

_ASSUMED_TOKEN_SECONDS = 300
_MAX_TOKEN_REPLY_BYTES = 256 * 1024
# Only the standard codes are passed on, since any other text of the reply could hold a secret.
_ERROR_CODE = re.compile(
    rb'"error"\s*:\s*"(invalid_(?:request|client|grant|scope|target)|unauthorized_client|unsupported_grant_type'
    rb'|access_denied)"'
)


def credential_provider(
    auth: dict[str, Any],
    endpoint: Target,
    token_url: Target | None,
    sent: Secrets,
    connection: UserConnection | None = None,
) -> "CredentialProvider":
    """Picks the provider for a manifest's `auth`. Every secret that will be sent is added to `sent`, to be masked."""
    sent.add(*endpoint.credentials, *(token_url.credentials if token_url else ()))
    if "provider" in auth:
        assert connection
        return UserCredentials(auth, endpoint, sent, connection)
    if auth.get("type") == "oauth2" and token_url:
        return ClientCredentials(auth, endpoint, sent, token_url)
    return StaticCredentials(auth, endpoint, sent)


class CredentialProvider(ABC):
    # Whether the credentials are one end user's.
    is_personal = False

    def __init__(self, auth: dict[str, Any], endpoint: Target, sent: Secrets) -> None:
        self._auth, self._sent = auth, sent
        self._values = {
            key.removesuffix("_source"): endpoint.values[source_variable(value)] if key.endswith("_source") else value
            for key, value in auth.items()
        }
        # Some APIs take more than one key at once.
        self._extras = [(key, endpoint.values[source_variable(key["token_source"])]) for key in auth.get("also", ())]
        sent.add(*(self._values.get(key, "") for key in ("token", "password", "client_secret")))
        sent.add(*(token for _, token in self._extras))

    @property
    def identity(self) -> tuple[str, ...]:
        """A value that is equal for two skills only if they sign in with the same credentials."""
        return repr(self._values), *(token for _, token in self._extras)

    @property
    def query(self) -> dict[str, str]:
        main = {self._auth["query_name"]: self._values["token"]} if "query_name" in self._auth else {}
        return self._extras_by("query_name") | main

    async def headers(self, pools: Pools, connect_seconds: float) -> dict[str, str]:
        value = await self._header_value(pools, connect_seconds)
        main = {} if value is None else {self._auth.get("header_name", "Authorization"): value}
        return self._extras_by("header_name") | self._cookie_header() | main

    def session_key(self, key: str) -> str:
        """Returns the key of the MCP session to use, given the call's own."""
        return key

    async def prepare(self) -> None:  # noqa: B027  Most credentials need nothing.
        """Does the waiting that must not count against the upstream's timeout. Raises AttemptError."""

    def forget_token(self, pools: Pools) -> bool:
        """Drops a token that the upstream refused, and returns whether the next request will get a new one."""
        return False

    async def renew_after_401(self, pools: Pools, attempt: Attempt, *, is_repeatable: bool) -> bool:
        """Returns whether to send the request once more, with a new token."""
        # Users' tokens end all the time, so their writes are sent again too. A 401 says that nothing was done.
        if not (self.forget_token(pools) and (is_repeatable or self.is_personal)):
            return False
        with attempt.paused():
            await self.prepare()
        return True

    def final_401(self) -> AttemptError | None:
        """Returns the error for a 401 that no new token cured, or None if it is an upstream's error like any other."""
        return None

    @abstractmethod
    async def _header_value(self, pools: Pools, connect_seconds: float) -> str | None: ...

    def _extras_by(self, name_field: str) -> dict[str, str]:
        return {key[name_field]: token for key, token in self._extras if name_field in key}

    def _cookie_header(self) -> dict[str, str]:
        main = {self._auth["cookie_name"]: self._values["token"]} if "cookie_name" in self._auth else {}
        cookies = self._extras_by("cookie_name") | main
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items())} if cookies else {}

    def _basic(self, user: str, password: str) -> str:
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        self._sent.add(encoded)
        return f"Basic {encoded}"


class StaticCredentials(CredentialProvider):
    """A bearer token, an API key or a password from the destination's variables, or no credential at all."""

    async def _header_value(self, pools: Pools, connect_seconds: float) -> str | None:
        match self._auth.get("type"):
            case "bearer_token":
                return f"Bearer {self._values['token']}"
            case "api_key" if "header_name" in self._auth:
                return self._values["token"]
            case "basic":
                return self._basic(self._values["username"], self._values["password"])
        return None


class ClientCredentials(CredentialProvider):
    """An access token from OAuth2's client credentials grant."""

    def __init__(self, auth: dict[str, Any], endpoint: Target, sent: Secrets, token_url: Target) -> None:
        super().__init__(auth, endpoint, sent)
        self._token_url, self._token = token_url, ""
        client = self._values["client_id"], self._values["client_secret"]
        # These say which API the token is for: `resource` as in RFC 8707, and `audience` as Auth0 calls it.
        self._recipient: dict[str, str] = {key: auth[key] for key in ("audience", "resource") if key in auth}
        self._cache_key = token_url.url({}), *client, *auth.get("scopes", ()), *self._recipient.items()

    async def _header_value(self, pools: Pools, connect_seconds: float) -> str:
        self._token = await pools.tokens.get(self._cache_key, lambda: self._fetch_token(pools, connect_seconds))
        self._sent.add(self._token)
        return f"Bearer {self._token}"

    def forget_token(self, pools: Pools) -> bool:
        if self._token:
            pools.tokens.forget(self._cache_key, self._token)
        return bool(self._token)

    async def _fetch_token(self, pools: Pools, connect_seconds: float) -> tuple[str, float]:
        client_id, secret = self._values["client_id"], self._values["client_secret"]
        form = {"grant_type": "client_credentials"} | self._recipient
        if scopes := self._auth.get("scopes"):
            form["scope"] = " ".join(scopes)
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        if self._auth.get("client_auth") == "body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            # RFC 6749, section 2.3.1, requires the id and the secret to be form-encoded first.
            headers["Authorization"] = self._basic(quote_plus(client_id), quote_plus(secret))
        try:
            reply = await pools.outbound.request(
                "POST",
                self._token_url.url({}),
                headers=headers,
                body=urlencode(form).encode(),
                ca_certificates=self._token_url.destination.ca_certificates,
                connect_seconds=connect_seconds,
                max_bytes=_MAX_TOKEN_REPLY_BYTES,
            )
        except NotConnectedError as error:
            raise _no_token(Code.NETWORK_ERROR, error.args[0], retryable=True) from None
        except (BrokenExchangeError, ReplyTooLargeError):
            raise _no_token(Code.NETWORK_ERROR, msg("it gave no usable answer"), retryable=True) from None
        if reply.status != 200:
            code = _ERROR_CODE.search(reply.body)
            cause = msg("it answered {status}", status=f"{reply.status} {code[1].decode()}" if code else reply.status)
            raise _no_token(Code.UPSTREAM_ERROR, cause, retryable=reply.status == 429 or reply.status >= 500)
        return _read_token(reply.body)


class UserCredentials(CredentialProvider):
    """The token or the personal key of the end user's connection."""

    is_personal = True

    def __init__(self, auth: dict[str, Any], endpoint: Target, sent: Secrets, connection: UserConnection) -> None:
        super().__init__(auth, endpoint, sent)
        self._connection, self._refused_token = connection, ""
        self._take_token()

    def _take_token(self) -> None:
        self._values["token"] = self._connection.access_token
        self._sent.add(self._values["token"])

    @property
    def identity(self) -> tuple[str, ...]:
        """It is the same for all users, so that what is known of a server is learned once. Sessions are kept apart."""
        return repr(self._auth), *(token for _, token in self._extras)

    def session_key(self, key: str) -> str:
        return pool_for(sha256(f"{key} {self._connection.identity}".encode()).hexdigest(), key)

    async def prepare(self) -> None:
        await self._connection.refresh_if_needed(self._refused_token)
        self._refused_token = ""
        self._take_token()

    def forget_token(self, pools: Pools) -> bool:
        self._refused_token = self._values["token"] if self._connection.can_refresh else ""
        return bool(self._refused_token)

    def final_401(self) -> AttemptError:
        return self._connection.refused_by_upstream()

    async def _header_value(self, pools: Pools, connect_seconds: float) -> str | None:
        if self._refused_token:
            await self.prepare()
        if "query_name" in self._auth or "cookie_name" in self._auth:
            return None
        is_plain = self._auth["type"] == "user_key" and "header_name" in self._auth
        return self._values["token"] if is_plain else f"Bearer {self._values['token']}"


def _read_token(body: bytes) -> tuple[str, float]:
    try:
        granted = parse_json(body, settings.LIMITS.nesting)
        token, lifetime = granted["access_token"], float(granted.get("expires_in") or _ASSUMED_TOKEN_SECONDS)
        if isinstance(token, str) and token and token.isprintable():
            return token, lifetime
    except (JsonError, LookupError, TypeError, ValueError, OverflowError):
        pass
    raise _no_token(Code.UPSTREAM_ERROR, msg("its reply holds no access token"), retryable=False)


def _no_token(code: Code, cause: str, *, retryable: bool) -> AttemptError:
    suggestion = msg("Try again shortly.") if retryable else msg("An operator must check the skill's OAuth2 client.")
    message = msg("No token came from the upstream's OAuth2 server: {cause}.", cause=cause)
    return AttemptError(SkillwardError(code, message, suggestion, retryable=retryable), UpstreamEffect.NONE)

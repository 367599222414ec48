"""Requests to a provider's OAuth2 server.

Authlib builds them. They are sent by `infra/outbound.py`, so that they reach only destinations, through the same proxy
and with the same certificates as a call.
"""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from django.conf import settings

from policies.destinations import origin_in, split_origin
from policies.models import Provider
from policies.providers import ProviderClient, ProviderEntry
from skills_app.calls.delegation import ask
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError, as_floats, parse_json
from skills_app.formats.oauth import ERROR_CODE, GrantedTokens, read_tokens
from skills_app.infra.encryption import decrypt
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.manifests.endpoints import source_variable
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg, phrase
from skills_app.runners.targets import DestinationAccess, resolve_execution, resolve_target

_CONNECT_SECONDS, _TIMEOUT_SECONDS = 5, 15
# A provider may replace the refresh token even if its reply is never read, so that reply is awaited for longer.
_REFRESH_SECONDS = 50
_MAX_REPLY_BYTES = 256 * 1024
_ACCEPT = {"Accept": "application/json"}
_FORM = _ACCEPT | {"Content-Type": "application/x-www-form-urlencoded"}
_TEMPORARY_ERRORS = ("server_error", "temporarily_unavailable", "slow_down", "ratelimited", "internal_error")
# Providers have many codes for a user's token that has ended, such as GitHub's bad_refresh_token. Any other code may be
# a fault of Skillward's registration, which must not cost every user their connection.
_REFUSAL = re.compile("invalid_grant|token|code|revoked|expired|access_denied|(consent|login|interaction)_required")


class GrantRefusedError(Exception):
    """The provider has refused a code or a user's token. The argument is its error code."""


class ProviderReply(NamedTuple):
    status: int
    # The body, if it is a JSON object.
    document: dict[str, Any]
    # The WWW-Authenticate header.
    challenge: str

    @property
    def error_code(self) -> str:
        code = self.document.get("error")
        return code if isinstance(code, str) and ERROR_CODE.fullmatch(code) else ""

    @property
    def summary(self) -> str:
        return f"{self.status} {self.error_code}".strip()


def provider_unavailable(cause: str) -> SkillwardError:
    message = msg("The provider's server cannot be used just now: {cause}.", cause=cause)
    suggestion = msg("Try again shortly. The user need not connect again.")
    return SkillwardError(Code.UPSTREAM_ERROR, message, suggestion, retryable=True)


def authorization_url(provider: Provider, callback: str, scopes: Sequence[str], state: str, verifier: str) -> str:
    # Authlib is imported late throughout, as most processes never need it.
    from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
    from authlib.oauth2.rfc7636 import create_s256_code_challenge

    pkce = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
    recipient = {"resource": provider.resource or None, "audience": provider.audience or None}
    url = provider.authorize_url
    return str(prepare_grant_uri(url, provider.client_id, "code", callback, list(scopes), state, **pkce, **recipient))


async def exchange_code(
    runtime: Runtime, provider: ProviderEntry, callback: str, code: str, verifier: str
) -> GrantedTokens:
    """Raises GrantRefusedError or SkillwardError, as `refresh_tokens` and `revoke_token` do."""
    form = {"code": code, "code_verifier": verifier, "redirect_uri": callback}
    return await _request_tokens(runtime, provider, "authorization_code", form, _TIMEOUT_SECONDS)


async def refresh_tokens(runtime: Runtime, provider: ProviderEntry, refresh_token: str) -> GrantedTokens:
    return await _request_tokens(runtime, provider, "refresh_token", {"refresh_token": refresh_token}, _REFRESH_SECONDS)


async def _request_tokens(
    runtime: Runtime, provider: ProviderEntry, grant_type: str, form: dict[str, str], seconds: float
) -> GrantedTokens:
    from authlib.oauth2.rfc6749.parameters import prepare_token_request

    body = prepare_token_request(grant_type, resource=provider.resource, **form)
    reply = await _send_as_client(runtime, provider.client, provider.client.token_url, body, seconds)
    if reply.status < 300 and (tokens := read_tokens(reply.document)):
        return tokens
    error = _error_of(reply)
    if isinstance(error, SkillwardError) and not error.retryable and provider.mcp_url:
        text = phrase(
            "If the server has forgotten Skillward, security must press Register again on the page of {name}."
        )
        error.suggestion = msg(text, name=provider.name)
    raise error


async def revoke_token(runtime: Runtime, client: ProviderClient, token: str, kind: str) -> None:
    from authlib.oauth2.rfc7009 import prepare_revoke_token_request

    body, _ = prepare_revoke_token_request(token, kind)
    if (reply := await _send_as_client(runtime, client, client.revoke_url, body, _TIMEOUT_SECONDS)).status >= 300:
        raise _error_of(reply)


def _error_of(reply: ProviderReply) -> Exception:
    code, answered = reply.error_code, msg("it answered {status}", status=reply.summary)
    if reply.status >= 500 or reply.status in (408, 429) or code in _TEMPORARY_ERRORS:
        return provider_unavailable(answered)
    if _REFUSAL.search(code):  # GitHub and Slack refuse with a 200.
        return GrantRefusedError(code)
    cause = msg("The provider does not accept Skillward's request: {cause}.", cause=answered)
    return SkillwardError(Code.UPSTREAM_ERROR, cause, msg("Security must check the provider's URLs and its client."))


async def _send_as_client(
    runtime: Runtime, client: ProviderClient, url: str, body: str, seconds: float
) -> ProviderReply:
    # The secret's variable belongs to the token URL's destination, so a process that serves that one sends it.
    auth = {"client_secret_source": client.client_secret_source} if client.client_secret_source else {}
    request = {"url": url, "headers": _FORM, "body": body, "seconds": seconds, "client": asdict(client)}
    return await _delegate(runtime, Execution("http_post", origin_in(client.token_url), auth), request)


async def fetch(runtime: Runtime, url: str, body: str = "", headers: dict[str, str] = _ACCEPT) -> ProviderReply:
    """Sends a GET, or a POST if there is a body, with no credential. Raises SkillwardError if no reply comes."""
    request = {"url": url, "headers": headers, "body": body, "seconds": _TIMEOUT_SECONDS}
    return await _delegate(runtime, Execution("http_get", origin_in(url)), request)


async def _delegate(runtime: Runtime, execution: Execution, request: dict[str, Any]) -> ProviderReply:
    access = DestinationAccess(runtime.catalog.latest.destinations)
    return ProviderReply(*await ask(runtime, send_to_provider, execution, access, **request))


async def send_to_provider(
    runtime: Runtime,
    execution: Execution,
    access: DestinationAccess,
    *,
    url: str,
    headers: dict[str, str],
    body: str,
    seconds: float,
    client: dict[str, str] | None = None,
) -> tuple[int, dict[str, Any], str]:
    """Sends the request from this process, and returns the fields of a ProviderReply."""
    origin, path = split_origin(url) or ("", "")
    variables, destination = (
        resolve_execution(execution, access)[0].values,
        resolve_target(origin, (), access).destination,
    )
    if client:
        headers, body = _authenticated(ProviderClient(**client), variables, dict(headers), body)
    try:
        async with asyncio.timeout(seconds):
            reply = await runtime.pools.outbound.request(
                "POST" if body else "GET",
                origin + path,
                headers=headers,
                body=body.encode() or None,
                ca_certificates=destination.ca_certificates,
                connect_seconds=_CONNECT_SECONDS,
                max_bytes=_MAX_REPLY_BYTES,
                skips_streams=True,
            )
    except NotConnectedError as error:
        raise provider_unavailable(error.args[0]) from None
    except (BrokenExchangeError, ReplyTooLargeError, TimeoutError):
        raise provider_unavailable(msg("it gave no usable answer")) from None
    challenge = ", ".join(value for value in reply.headers.getall("WWW-Authenticate", ()) if value.isascii())
    return reply.status, _json_object(reply.body), challenge


def _authenticated(
    client: ProviderClient, variables: dict[str, str], headers: dict[str, str], body: str
) -> tuple[dict[str, str], str]:
    from authlib.oauth2.auth import ClientAuth

    secret = client.encrypted_secret and decrypt(client.encrypted_secret)
    if client.client_secret_source:
        secret = variables[source_variable(client.client_secret_source)]
    with_secret = "client_secret_post" if client.client_auth == "body" else "client_secret_basic"
    _, headers, body = ClientAuth(client.client_id, secret, with_secret if secret else "none").prepare(
        "POST", "", headers, body
    )
    return headers, body


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        document = as_floats(parse_json(body, settings.LIMITS.nesting))
    except JsonError:
        return {}
    return document if isinstance(document, dict) else {}

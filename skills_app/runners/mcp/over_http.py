"""MCP's Streamable HTTP transport. Each session key has one session with a server, which all processes share."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from django.conf import settings

from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError, to_json
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.encryption import sign
from skills_app.infra.outbound import BrokenExchangeError, HttpReply, NotConnectedError
from skills_app.infra.sessions import store_unavailable
from skills_app.manifests.encoding import with_query
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, BeforeSend, Connections, UpstreamEffect
from skills_app.runners.credentials import CredentialProvider
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.events import OnEvent, read_events
from skills_app.runners.targets import Target
from skills_app.runners.timing import Attempt

_SECONDS_TO_CLOSE = 1
# These statuses are handled in the same way as those of any HTTP upstream.
_HTTP_FAILURES = (401, 403, 407, 429)


class HttpStatusError(Exception):
    def __init__(self, reply: HttpReply) -> None:
        self.reply = reply


class HttpTransport:
    def __init__(
        self,
        connections: Connections,
        target: Target,
        auth: CredentialProvider,
        attempt: Attempt,
        constant_headers: dict[str, str],
        session_key: str,
        wants_session: bool,
    ) -> None:
        """`wants_session` decides which to use when a server supports both sessions and the stateless revision."""
        self._constant_headers, self._key, self._wants_session = constant_headers, session_key, wants_session
        self._connections, self._target, self._auth, self._attempt = connections, target, auth, attempt
        self._url = with_query(target.url({}), auth.query)
        self._server = _server_id(self._url, repr((constant_headers, wants_session)), *auth.identity)
        self._session_id = ""
        self._status = 0

    async def _open(self) -> str:
        """Finds or opens the session, sets `_session_id`, and returns the protocol revision."""
        connections, self._session_id = self._connections, ""
        if self._server not in connections.stateless_servers:
            async with connections.session_locks.setdefault((self._server, self._key), asyncio.Lock()):
                if self._server not in connections.stateless_servers:
                    revision, self._session_id = (await self._use_session() or await self._new_session()).split(" ", 1)
                    return revision
        return connections.stateless_servers[self._server]

    async def _use_session(self, candidate: str = "") -> str:
        """Returns this key's session as "REVISION ID", storing `candidate` if it has none. Closes evicted sessions."""
        if (found := await self._connections.sessions.use(self._server, self._key, candidate)) is None:
            raise store_unavailable()
        # The candidate is closed too if another worker stored a session for the same key first.
        if unwanted := {*found.evicted, candidate} - {found.session, ""}:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_SECONDS_TO_CLOSE, self._attempt.seconds_left() / 4)):
                    await asyncio.gather(*map(self._close, unwanted), return_exceptions=True)
        return found.session

    async def _close(self, session: str) -> None:
        revision, session_id = session.split(" ", 1)
        await self._request("DELETE", {"MCP-Protocol-Version": revision, "Mcp-Session-Id": session_id})

    async def _new_session(self) -> str:
        revision = await self._negotiate()
        if not self._session_id:
            self._connections.stateless_servers[self._server] = revision
            return f"{revision} "
        self._connections.stateful_servers.add(self._server)
        return await self._use_session(f"{revision} {self._session_id}")

    async def _negotiate(self) -> str:
        # Some servers open a session on any first request, so discovery is skipped if the server is known to keep them.
        is_known = self._server in self._connections.stateful_servers
        stateless = None if is_known else await messages.discover(self._probe)
        self._session_id = ""
        revision = None if stateless and not self._wants_session else await messages.initialize(self._probe)
        if stateless and not (revision and self._session_id):
            self._session_id = ""
            return stateless
        if revision:
            await self._post(messages.INITIALIZED, revision, {})
            return revision
        self._connections.stateful_servers.discard(self._server)
        if self._status >= 300:
            raise messages.not_mcp(msg("it answered {status}", status=self._status))
        raise messages.not_mcp(msg("it agreed on no revision of the protocol"))

    async def _probe(self, message: RpcMessage, revision: str) -> RpcMessage:
        response, reply = await self._exchange(message, revision, {})
        self._session_id, self._status = reply.headers.get("Mcp-Session-Id", ""), reply.status
        # Some older servers answer a method that they do not know with a 500.
        if reply.status in _HTTP_FAILURES or (reply.status >= 500 and message["method"] == "initialize"):
            self._auth.forget_token(self._connections)
            raise HttpStatusError(reply)
        return response or {}

    async def ask(self, method: str, params: dict[str, Any], headers: Mapping[str, str]) -> RpcMessage:
        response, reply = await self._ask(method, params, headers)
        if reply.status in (400, 404) and self._session_id and response is None:
            # This is how servers refuse an unknown session. Nothing has run, so the request can be sent again.
            self._attempt.sending = False
            response, reply = await self._ask(method, params, headers)
        if reply.status in _HTTP_FAILURES or (reply.status >= 500 and response is None):
            if reply.status == 401:
                self._auth.forget_token(self._connections)
            raise HttpStatusError(reply)
        if response is not None:
            return response
        if reply.status == 200 and reply.content_type == "text/event-stream":
            raise BrokenExchangeError
        cause = msg("it answered {status} with no response", status=reply.status)
        raise messages.not_mcp(cause, UpstreamEffect.ANSWERED)

    async def _ask(
        self, method: str, params: dict[str, Any], headers: Mapping[str, str]
    ) -> tuple[RpcMessage | None, HttpReply]:
        revision = await self._open()
        await self._auth.headers(self._connections, self._attempt.seconds_to_connect())
        await self._attempt.begin_sending()
        response, reply = await self._exchange(messages.request(method, params, revision), revision, headers)
        if reply.status in (400, 404) and (response is None or not self._session_id):
            # The server may have been restarted, or replaced by a server that speaks another revision.
            self._connections.stateless_servers.pop(self._server, None)
            await self._connections.sessions.forget(self._server, self._key, f"{revision} {self._session_id}")
        return response, reply

    async def _exchange(
        self, message: RpcMessage, revision: str, headers: Mapping[str, str]
    ) -> tuple[RpcMessage | None, HttpReply]:
        # The id is random because workers share a session, and a server answers the latest request that had an id.
        message, found = message | {"id": secrets.token_hex(8)}, []

        async def on_event(text: bytes) -> bool:
            with contextlib.suppress(JsonError):
                received = mcp.parse_message(text, settings.LIMITS.nesting)
                if isinstance(received, dict) and "method" in received and "id" in received:
                    # A failure to answer the server must not be reported as if the call itself had not been sent.
                    with contextlib.suppress(NotConnectedError, AttemptError):
                        await self._post(mcp.reply_to_server(received), revision, {})
                elif isinstance(received, dict) and "method" not in received and received.get("id") == message["id"]:
                    found.append(received)
            return bool(found)

        reply = await self._post(message, revision, headers, on_event)
        await on_event(reply.body)
        return found[0] if found else None, reply

    async def _post(
        self, message: RpcMessage, revision: str, extra: Mapping[str, str], on_event: OnEvent | None = None
    ) -> HttpReply:
        headers = {"MCP-Protocol-Version": revision, "Mcp-Session-Id": self._session_id}
        if revision == mcp.STATELESS_REVISION and "method" in message:
            headers["Mcp-Method"] = message["method"]
            headers["Mcp-Name"] = mcp.header_value(message["params"].get("name", ""))
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers = {**extra, **{name: value for name, value in headers.items() if value}}
        lease_check = self._attempt.lease_check if message.get("method") == "tools/call" else None
        return await self._request("POST", headers, to_json(message).encode(), on_event, lease_check)

    async def _request(
        self,
        method: str,
        headers: dict[str, str],
        body: bytes | None = None,
        on_event: OnEvent | None = None,
        when_connected: BeforeSend | None = None,
    ) -> HttpReply:
        credentials = await self._auth.headers(self._connections, self._attempt.seconds_to_connect())
        return await self._connections.outbound.request(
            method,
            self._url,
            headers=self._constant_headers | headers | credentials,
            body=body,
            ca_certificates=self._target.destination.ca_certificates,
            connect_seconds=self._attempt.seconds_to_connect(),
            max_bytes=settings.LIMITS.reply_bytes,
            read_stream=on_event and partial(read_events, max_bytes=settings.LIMITS.reply_bytes, on_event=on_event),
            when_connected=when_connected,
        )


@lru_cache(maxsize=1024)
def _server_id(*parts: str) -> str:
    """Identifies a server by a keyed hash, because the id is derived from credentials and is stored in Redis."""
    return sign("mcp-server", *parts)

"""MCP's Streamable HTTP transport. Each session key has one session with a server, which all processes share."""

import asyncio
import contextlib
import re

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.outbound import BrokenExchangeError, HttpReply
from skills_app.infra.sessions import pool_for, store_unavailable
from skills_app.messages import msg
from skills_app.runners.base import Pools, UpstreamEffect
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.exchanges import Exchange, GetHeaders
from skills_app.runners.mcp.http_client import EVENT_STREAM, HttpClient, HttpStatusError, ServerAddress
from skills_app.runners.mcp.http_sessions import HttpSession
from skills_app.runners.mcp.messages import McpRequest
from skills_app.runners.mcp.session_streams import hearing_questions
from skills_app.runners.timing import Attempt

_SECONDS_TO_CLOSE = 1
_SECONDS_TO_STORE_COOKIES = 10
# A server that has only HTTP+SSE answers a POST with one of these, and so does one that does not know a session.
_NOT_UNDERSTOOD = (400, 404, 405)
_UNKNOWN_SESSION = re.compile(r"(?i)(session (not found|expired|terminated)|(invalid|unknown) session( id)?)\.?")


class NotStreamableError(Exception):
    """The server refused the handshake as one that has only HTTP+SSE would. The argument is its status."""


class HttpTransport:
    def __init__(
        self,
        pools: Pools,
        server: str,
        address: ServerAddress,
        get_headers: GetHeaders,
        attempt: Attempt,
        *,
        is_personal: bool,
    ) -> None:
        """`server` is the id under which the server's sessions are kept. `is_personal` means one user's token."""
        self._pools, self._server, self._address = pools, server, address
        self._get_headers, self._attempt, self._is_personal = get_headers, attempt, is_personal

    def _client(self, session: HttpSession) -> HttpClient:
        return HttpClient(self._pools.outbound, self._address, session)

    async def ask(self, request: McpRequest) -> tuple[RpcMessage, str]:
        """Returns the response, and the protocol revision that was used."""
        response, reply, session = await self._ask(request)
        if reply.status in (400, 404) and session.id and response is None:
            # This is how servers refuse an unknown session. Nothing has run, so the request can be sent again.
            self._attempt.sending = False
            response, reply, session = await self._ask(request)
        # Some servers put a tool's error in a 500. A higher status comes from a proxy, or a server that is down.
        if _is_http_failure(reply) or reply.status > 500 or (reply.status == 500 and response is None):
            raise HttpStatusError.of(reply)
        if response is not None:
            return response, session.revision
        if reply.status == 200 and reply.content_type == EVENT_STREAM:
            raise BrokenExchangeError
        cause = msg("it answered {status} with no response", status=reply.status)
        raise messages.not_mcp(cause, UpstreamEffect.ANSWERED)

    async def _ask(self, request: McpRequest) -> tuple[RpcMessage | None, HttpReply, HttpSession]:
        pools, session = self._pools, await self._open(request)
        cookies_before = dict(session.cookies)
        # The token is fetched first, so that a failure to get one is not taken for a failure of the request.
        await self._get_headers(False)
        await self._attempt.begin_sending()
        message = messages.request(request.method, request.params, session.revision, request.capabilities)
        exchange = Exchange(client := self._client(session), self._get_headers, self._attempt, message, request.handler)
        if session.id and request.may_ask:
            async with hearing_questions(pools, self._server, client, self._get_headers, request, exchange.notify):
                reply = await exchange.run(request.headers)
        else:
            reply = await exchange.run(request.headers)
        response = exchange.response
        if reply.status in (400, 404) and session.id and response and _is_about_the_session(response):
            response = None
        if reply.status in _NOT_UNDERSTOOD and (response is None or not session.id):
            # The server may have been restarted, or replaced by a server that speaks another revision.
            pools.stateless_servers.pop(self._server, None)
            await pools.sessions.forget(
                pool_for(self._server, request.key_of_session), request.key_of_session, session.as_stored()
            )
        elif session.cookies != cookies_before and self._server not in pools.stateless_servers:
            # The response has come, and a slow Redis must not turn it into a timeout.
            self._attempt.extend(_SECONDS_TO_STORE_COOKIES)
            await pools.sessions.update(
                pool_for(self._server, request.key_of_session), request.key_of_session, session.as_stored()
            )
        return response, reply, session

    async def _open(self, request: McpRequest) -> HttpSession:
        """Finds or opens the request's session."""
        pools, key = self._pools, request.key_of_session
        if self._server not in pools.stateless_servers:
            async with pools.session_locks.setdefault((self._server, key), asyncio.Lock()):
                if self._server not in pools.stateless_servers:
                    return HttpSession.from_stored(await self._use_session(key) or await self._new_session(request))
        return HttpSession(pools.stateless_servers[self._server])

    async def _use_session(self, key: str, candidate: str = "") -> str:
        """Returns this key's stored session, storing `candidate` if it has none. Closes evicted sessions."""
        if (found := await self._pools.sessions.use(pool_for(self._server, key), key, candidate)) is None:
            raise store_unavailable()
        # One user's token is never sent for the sessions of others, which are left for the server to end.
        evicted = () if self._is_personal else found.evicted
        # The candidate is closed too if another worker stored a session for the same key first.
        if unwanted := {*evicted, candidate} - {found.session, ""}:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_SECONDS_TO_CLOSE, self._attempt.seconds_left() / 4)):
                    await asyncio.gather(*map(self._close, unwanted), return_exceptions=True)
        return found.session

    async def _close(self, stored: str) -> None:
        if (session := HttpSession.from_stored(stored)).id:
            await self._client(session).request("DELETE", await self._get_headers(False), _SECONDS_TO_CLOSE)

    async def _new_session(self, request: McpRequest) -> str:
        session = await self._negotiate(request)
        if not (session.id or session.cookies):
            self._pools.stateless_servers[self._server] = session.revision
            return session.as_stored()
        self._pools.stateful_servers.add(self._server)
        return await self._use_session(request.key_of_session, session.as_stored())

    async def _negotiate(self, request: McpRequest) -> HttpSession:
        client, named = self._client(session := HttpSession()), request.revision
        status, may_have_only_sse = 0, False

        async def probe(message: RpcMessage, revision: str) -> RpcMessage:
            nonlocal status, may_have_only_sse
            session.revision, is_handshake = revision, message["method"] == "initialize"
            exchange = Exchange(client, self._get_headers, self._attempt, message)
            reply = await exchange.run()
            # Some older servers answer a method that they do not know with a 500.
            if _is_http_failure(reply) or (reply.status >= 500 and (is_handshake or named)):
                raise HttpStatusError.of(reply)
            if is_handshake:
                session.id = reply.headers.get("Mcp-Session-Id", "")
                may_have_only_sse = exchange.got_endpoint or (reply.status in _NOT_UNDERSTOOD and not exchange.response)
            status = reply.status
            return exchange.response or {}

        # Some servers open a session on any first request, so discovery is skipped if the server is known to keep them.
        keeps_sessions = named in mcp.HANDSHAKE_REVISIONS or self._server in self._pools.stateful_servers
        stateless = None if keeps_sessions else await messages.discover(probe)
        skips_handshake = named == mcp.STATELESS_REVISION or (stateless and not request.wants_session)
        revision = None if skips_handshake else await messages.initialize(probe, named, request.session_capabilities)
        if stateless and not (revision and session.id):
            return HttpSession(stateless)
        if revision:
            session.revision = revision
            await client.post(messages.INITIALIZED, await self._get_headers(False), self._attempt.seconds_to_connect())
            return session
        self._pools.stateful_servers.discard(self._server)
        if may_have_only_sse:
            raise NotStreamableError(status)
        if status >= 300 and not named:
            raise messages.not_mcp(msg("it answered {status}", status=status))
        raise messages.not_mcp(messages.no_revision(named))


def _is_http_failure(reply: HttpReply) -> bool:
    """These statuses are handled in the same way as those of any HTTP upstream."""
    return reply.status in (401, 403, 407, 408, 413, 429) or 300 <= reply.status < 400


def _is_about_the_session(response: RpcMessage) -> bool:
    """Some servers refuse an unknown session with an error that has the request's id, as a tool's own error does."""
    return bool(_UNKNOWN_SESSION.fullmatch(str(messages.error_in(response).get("message"))))

import asyncio
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import validate_host
from starlette.requests import Request
from starlette.responses import Response

from skills_app.calls.checks.identity import Identity
from skills_app.calls.errors import as_refusal
from skills_app.calls.runtime import current_runtime
from skills_app.errors import Code, SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError, checked_to_json, parse_json
from skills_app.formats.known_json import KnownJson
from skills_app.gateway.authentication import authenticate
from skills_app.gateway.mcp.client import SESSION_HEADER, McpClient, new_session_id, receive
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.methods import answer
from skills_app.gateway.mcp.options import ToolScope, read_scope
from skills_app.gateway.mcp.streams import LastEvent, ResponseStream
from skills_app.gateway.mcp.unparsed_calls import read_unparsed_call
from skills_app.gateway.mcp.wire import RpcError, id_of, read_message
from skills_app.gateway.requests import read_body, room_to_parse, send_of
from skills_app.gateway.responses import json_response
from skills_app.infra import large_payloads
from skills_app.messages import msg

# The size and nesting that a JSON-RPC message may add to the limits on a skill's input.
_ENVELOPE_BYTES, _ENVELOPE_LEVELS = 64 * 1024, 8
_BATCH_REVISION, _MAX_BATCH_SIZE = "2025-03-26", 20


async def serve_mcp(request: Request) -> Response:
    revision = request.headers.get("mcp-protocol-version")
    try:
        _check_origin(request)
        identity = await authenticate(request)
        scope = read_scope(request, identity.snapshot)
    except Exception as error:
        return _refusal(as_refusal(error), await _id_of_refused(request), revision)
    try:
        body = await read_body(request, settings.LIMITS.input_bytes + _ENVELOPE_BYTES)
        request.state.body_bytes = len(body)
        if current_runtime().throttle.may_turn_away(identity.caller.id, len(body)) and (
            message := read_unparsed_call(body, _parse_message, search_mode=scope.search_mode)
        ):
            return await _respond(request, identity, scope, message, revision)
        async with room_to_parse(request, identity, body):
            # This variable keeps the input's JSON known until the call has been answered.
            known = KnownJson() if len(body) >= large_payloads.LARGE_BYTES else None
            message = await large_payloads.parse(len(body), _parse_message, body, known)
            return await _respond(request, identity, scope, message, revision)
    except JsonError as error:
        cause = msg("The request body is not valid JSON: {cause}.", cause=error.message)
        return json_response(RpcError(mcp.PARSE_ERROR, cause).reply(None, revision), 400)
    except Exception as error:
        return _refusal(as_refusal(error), None, revision)


async def _respond(
    request: Request, identity: Identity, scope: ToolScope, message: Any, revision: str | None
) -> Response:
    reply: Any
    # Only revision 2025-03-26 has batches, and its clients name no revision in a header.
    if revision in (None, _BATCH_REVISION) and isinstance(message, list) and 0 < len(message) <= _MAX_BATCH_SIZE:
        answers = await asyncio.gather(*(_answer(request, identity, scope, each, _BATCH_REVISION) for each in message))
        reply, status = [reply for reply, _ in answers if reply], 200
    else:
        stream = ResponseStream(send_of(request)) if "text/event-stream" in request.headers.get("accept", "") else None
        reply, status = await _answer(request, identity, scope, message, revision, stream)
        if stream and stream.is_open:
            return LastEvent(reply)
        if reply and "result" in reply and message["method"] == "initialize":
            session_id = new_session_id((message.get("params") or {}).get("capabilities"))
            return json_response(reply, status, {SESSION_HEADER: session_id})
    return json_response(reply, status, _retry_after(reply)) if reply else Response(None, 202)


def _parse_message(body: bytes, known: KnownJson | None = None) -> Any:
    write = known.write if known else checked_to_json
    return parse_json(body, settings.LIMITS.nesting + _ENVELOPE_LEVELS, allow_nul=True, write=write)


def _retry_after(reply: Any) -> dict[str, str] | None:
    """A failed tool call has the status 200, since clients give up on any other. It still says when to try again."""
    if isinstance(reply, dict) and (result := reply.get("result")) and result.get("isError"):
        error = result.get("_meta", {}).get("skillward/reply", {}).get("error") or {}
        return {"Retry-After": str(error["retry_after"])} if "retry_after" in error else None
    return None


def _refusal(error: SkillwardError, request_id: str | int | None, revision: str | None) -> Response:
    return json_response(RpcError.of(error, mcp.INVALID_REQUEST).reply(request_id, revision), error.status)


async def _id_of_refused(request: Request) -> str | int | None:
    """Reads the id of a small request, because some clients discard the message of an error that has no id."""
    try:
        return id_of(parse_json(await read_body(request, _ENVELOPE_BYTES), settings.LIMITS.nesting, allow_nul=True))
    except (SkillwardError, JsonError):
        return None


def _check_origin(request: Request) -> None:
    """Refuses requests from unknown web origins, which MCP requires as a guard against DNS rebinding."""
    if (origin := request.headers.get("origin")) is None:
        return
    try:
        host = urlsplit(origin).hostname or ""
    except ValueError:
        host = ""
    if not validate_host(f"[{host}]" if ":" in host else host, set(settings.ALLOWED_HOSTS) - {"*"}):
        suggestion = msg("An operator can add the page's host to SKILLWARD_ALLOWED_HOSTS.")
        raise SkillwardError(Code.FORBIDDEN, msg("Requests from that Origin are refused."), suggestion)


async def _answer(
    request: Request,
    identity: Identity,
    scope: ToolScope,
    message: Any,
    revision: str | None,
    stream: ResponseStream | None = None,
) -> tuple[Any, int]:
    rpc = None
    try:
        if (rpc := read_message(message, request.headers)) is None:
            await receive(current_runtime(), identity, request, message)
            return None, 202
        client = McpClient(current_runtime(), identity, request, rpc, stream)
        return rpc.reply(await answer(McpContext(client, scope))), 200
    except RpcError as error:
        return error.reply(id_of(message), revision), error.status if rpc is None or rpc.is_stateless else 200
    except Exception as error:
        return RpcError.of(as_refusal(error), mcp.INVALID_PARAMS).reply(id_of(message), revision), 200

"""Sends a request over a stdio process or a stream of HTTP+SSE, through whichever worker holds its session."""

from functools import partial
from typing import TYPE_CHECKING, Any

from skills_app.formats import mcp
from skills_app.formats.mcp import RpcMessage
from skills_app.infra.mcp.channels import NoFreeChannelError, SendCheck
from skills_app.infra.mcp.relay import Relay
from skills_app.infra.mcp.session_questions import RequestHandler
from skills_app.infra.mcp.stdio import ServerCommand, ServerExitedError
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.runners.base import SHARED_SESSION, Pools
from skills_app.runners.mcp import messages
from skills_app.runners.mcp.http_client import HttpStatusError, ServerAddress
from skills_app.runners.mcp.messages import McpRequest
from skills_app.runners.mcp.over_sse import ForeignEndpointError, NoEventStreamError, sse_plan
from skills_app.runners.mcp.over_stdio import stdio_plan
from skills_app.runners.timing import Attempt

if TYPE_CHECKING:
    from skills_app.infra.redis_sessions import RedisSessions

_RELAYED_ERRORS = (
    *(NotConnectedError, BrokenExchangeError, ReplyTooLargeError, NoFreeChannelError),
    *(ServerExitedError, HttpStatusError, NoEventStreamError, ForeignEndpointError),
)


def new_relay(sessions: "RedisSessions", pools: Pools) -> Relay:
    return Relay(sessions, partial(_ask_local_channel, pools), _RELAYED_ERRORS)


async def ask_over_stdio(
    pools: Pools, command: ServerCommand, request: McpRequest, attempt: Attempt
) -> tuple[RpcMessage, str]:
    """Returns the response, and the protocol revision that was used."""
    server = repr((command, request.revision))
    key = SHARED_SESSION if server in pools.stateless_servers else request.key_of_session
    # A call stays with one process, since only that knows its task or can read its request state.
    key = request.process_keys.setdefault(server, key)
    response, revision = await _ask(pools, {"server": command.name, "command": command}, key, request, attempt)
    if revision == mcp.STATELESS_REVISION:
        pools.stateless_servers[server] = revision
    return response, revision


async def ask_over_sse(
    pools: Pools,
    server: str,
    address: ServerAddress,
    headers: dict[str, str],
    request: McpRequest,
    attempt: Attempt,
) -> tuple[RpcMessage, str]:
    route = {"server": f"sse:{server}", "address": address, "server_headers": headers}
    return await _ask(pools, route, request.key_of_session, request, attempt)


async def _ask(
    pools: Pools, route: dict[str, Any], key: str, request: McpRequest, attempt: Attempt
) -> tuple[RpcMessage, str]:
    relay = None if key.partition(" ")[0] == SHARED_SESSION else pools.relay
    may_ask = request.may_ask and key != SHARED_SESSION
    # A channel speaks one revision, so a skill that names its own needs its own channel.
    key = f"{key} {request.revision}".rstrip()
    order = route | {"key": key, "method": request.method, "params": request.params}
    order |= {"headers": dict(request.headers), "revision": request.revision, "may_ask": may_ask}
    order |= {"capabilities": request.capabilities, "session_capabilities": request.session_capabilities}
    while relay and (worker := await relay.holder_of(route["server"], key)):
        await attempt.begin_sending()
        seconds = attempt.seconds_left(), request.longest_seconds
        if answer := await relay.ask(worker, route["server"], key, order, *seconds, request.handler):
            return answer["response"], answer["revision"]
        attempt.sending = False
    seconds_to_wait = attempt.seconds_to_connect()
    answer = await _ask_local_channel(pools, order, seconds_to_wait, attempt.begin_sending, request.handler)
    return answer["response"], answer["revision"]


async def _ask_local_channel(
    pools: Pools, order: dict[str, Any], seconds: float, check: SendCheck, handler: RequestHandler
) -> dict[str, Any]:
    """Sends a request over a channel of this process, waiting up to `seconds` for a channel to be free."""
    headers = order.get("server_headers", {})
    if "command" in order:
        plan = stdio_plan(ServerCommand(*order["command"]), order["revision"], order["session_capabilities"])
    else:
        address = ServerAddress(*order["address"])
        plan = sse_plan(
            pools.outbound, order["server"], address, headers, order["revision"], order["session_capabilities"]
        )
    async with pools.channels.using(plan, order["key"], seconds) as (channel, revision):
        await check()
        message = messages.request(order["method"], order["params"], revision, order["capabilities"])
        response = await channel.request(message, order["headers"] | headers, check, handler, order["may_ask"])
        return {"response": response, "revision": revision}

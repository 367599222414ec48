"""An MCP server built with the official SDK, whose tools take their time. Its arguments are a transport and a port."""

import sys
from collections import Counter, defaultdict

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from mcp_types import ToolAnnotations as Hints

server, reads = MCPServer("slow", log_level="CRITICAL"), Hints(read_only_hint=True)
carts, counts = defaultdict(list), defaultdict(Counter)


@server.tool(annotations=reads)
async def work(label: str, seconds: float, reports: bool, context: Context) -> dict[str, object]:
    """Works for some seconds, and may report progress."""
    counts[label]["started"] += 1
    try:
        for step in range(int(seconds * 10)):
            if reports:
                await context.report_progress(step)
            await anyio.sleep(0.1)
    except anyio.get_cancelled_exc_class():
        counts[label]["cancelled"] += 1
        raise
    counts[label]["finished"] += 1
    return {"done": True}


@server.tool(annotations=reads)
def count(label: str) -> dict[str, object]:
    """Says how often the work with this label was started and cancelled."""
    return dict(counts[label])


@server.tool(annotations=reads)
async def greet(is_related: bool, context: Context, after: str = "") -> str:
    """Asks for a name. Over HTTP, a question that names no request goes on the session's own stream."""
    while after and not counts[after]["started"]:  # noqa: ASYNC110
        await anyio.sleep(0.02)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    answer = await context.session.elicit_form("Who?", schema, context.request_id if is_related else None)
    return f"Hello, {answer.content['name']}."


@server.tool()
def confirm(context: Context) -> str | InputRequiredResult:
    """Asks in the way that only the stateless revision has."""
    if context.input_responses:
        return context.input_responses["sure"].action
    params = ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
    return InputRequiredResult(input_requests={"sure": ElicitRequest(params=params)}, request_state="asked")


@server.tool()
async def hang_up(label: str, context: Context) -> dict[str, object]:
    """Closes its stream twice before it answers."""
    counts[label]["started"] += 1
    for _ in range(2):
        await context.report_progress(0)
        await context.close_sse_stream()
        await anyio.sleep(0.3)
    return dict(counts[label])


@server.tool()
def add(item: str, context: Context) -> dict[str, object]:
    """Adds an item to the cart of this HTTP+SSE session, and gives the whole cart."""
    cart = carts[context.request_context.request.query_params["session_id"]]
    cart.append(item)
    return {"cart": cart}


class KeptEvents(EventStore):
    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self._events[int(last_event_id) - 1][0]
        for number, (stream_id, message) in enumerate(self._events, 1):
            if number > int(last_event_id) and stream_id == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        is_sse = sys.argv[1] == "sse"
        app = server.sse_app() if is_sse else server.streamable_http_app(event_store=KeptEvents(), retry_interval=100)
        uvicorn.run(app, port=int(sys.argv[2]), log_level="critical")

"""An MCP server built with the official SDK, with a cart for each session. Given a port it uses HTTP, else stdio."""

import sys
from collections import defaultdict

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server, carts, closed = MCPServer("cart", log_level="CRITICAL"), defaultdict(list), []


@server.tool()
def add(item: str, context: Context) -> dict[str, object]:
    """Adds an item to the cart, and gives the whole cart."""
    cart = carts[(context.headers or {}).get("mcp-session-id")]
    cart.append(item)
    return {"cart": cart, "closed": len(closed)}


@server.tool()
async def echo(item: str) -> dict[str, object]:
    """Gives the item back, late enough for calls to overlap."""
    await anyio.sleep(0.5)
    return {"item": item}


def counting_closed_sessions(app):
    async def serve(scope, receive, send):
        if scope.get("method") == "DELETE":
            closed.append(scope)
        await app(scope, receive, send)

    return serve


if __name__ == "__main__":
    if sys.argv[1:]:
        app = counting_closed_sessions(server.streamable_http_app())
        uvicorn.run(app, port=int(sys.argv[1]), log_level="critical")
    else:
        server.run()

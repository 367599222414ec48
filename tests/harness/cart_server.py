"""An MCP server made with the official SDK, which keeps a cart in each session. With a port it speaks HTTP."""

import os
import sys
from collections import defaultdict

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

server, carts, closed = MCPServer("cart", log_level="CRITICAL"), defaultdict(list), []


@server.tool()
def add(item: str, context: Context) -> dict[str, object]:
    """Adds an item to the cart, and gives the whole cart."""
    cart = carts[(context.headers or {}).get("mcp-session-id")]
    cart.append(item)
    return {"cart": cart, "pid": os.getpid(), "closed": len(closed)}


def with_sessions_only(app):
    """As servers from before the stateless revision do, it refuses `server/discover`."""

    async def serve(scope, receive, send):
        if scope.get("method") == "DELETE":
            closed.append(scope)
        is_discovery = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (Response(status_code=400) if is_discovery else app)(scope, receive, send)

    return serve


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(with_sessions_only(server.streamable_http_app()), port=int(sys.argv[1]), log_level="critical")
    else:
        server.run()

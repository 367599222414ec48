"""An MCP server built with the official SDK. It uses HTTP if it is given a port, and stdio otherwise."""

import os
import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import AudioContent, CallToolResult, EmbeddedResource, ImageContent, TextContent, TextResourceContents
from mcp_types import ToolAnnotations as Hints
from pydantic import BaseModel, Field

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE, TEXT = ImageContent(data=PNG, mime_type="image/png"), TextContent(text="A dot.")
RESOURCE = EmbeddedResource(resource=TextResourceContents(uri="test://note", mime_type="text/plain", text="A note."))
BLOCKS = {
    "test_simple_text": [TEXT],
    "test_logging_tool": [TEXT],
    "test_streaming_elicitation": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [AudioContent(data="UklGRg==", mime_type="audio/wav")],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
}
server, reads = MCPServer("test", log_level="CRITICAL"), Hints(read_only_hint=True)


class Sum(BaseModel):
    total: int


@server.tool(annotations=reads)
def add(a: int, b: int) -> Sum:
    """Adds two numbers that are not negative."""
    if min(a, b) < 0:
        raise ToolError("Negative numbers are not added.")
    return Sum(total=a + b)


@server.tool(annotations=reads)
def in_region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    """Says a region, which a header must repeat."""
    return region


@server.tool(annotations=reads)
def process() -> dict[str, object]:
    """Describes this process."""
    return {"pid": os.getpid(), "parent": os.getppid(), "variables": [f"{k}={v}" for k, v in os.environ.items()]}


@server.tool()
async def misbehave(how: str) -> None:
    """Dies, or never answers."""
    await anyio.sleep(60) if how == "hang" else os._exit(1)


@server.tool(annotations=reads)
def test_error_handling() -> str:
    """Always fails."""
    raise ToolError("It always fails.")


def _answering(blocks):
    return lambda: CallToolResult(content=blocks)


for _name, _blocks in BLOCKS.items():
    server.add_tool(_answering(_blocks), _name, description="Gives fixed content.", annotations=reads)

if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()

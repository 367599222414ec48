"""The resources and prompts that the conformance suite asks for, on the official SDK. It has no tools."""

import base64
import sys

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp_types import EmbeddedResource, ImageContent, TextResourceContents

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
server = MCPServer("library", log_level="CRITICAL")


@server.resource("test://static-text", mime_type="text/plain")
def static_text() -> str:
    return "Some text."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    return base64.b64decode(PNG)


@server.resource("test://watched-resource")
def watched() -> str:
    return "It never changes."


@server.resource("test://template/{key}/data", mime_type="application/json")
def by_key(key: str) -> dict[str, str]:
    return {"key": key}


@server.prompt()
def test_simple_prompt() -> str:
    return "Say hello."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"Compare {arg1} with {arg2}."


@server.prompt()
def test_prompt_with_embedded_resource(resourceUri: str) -> UserMessage:  # noqa: N803
    return UserMessage(EmbeddedResource(resource=TextResourceContents(uri=resourceUri, text="A note.")))


@server.prompt()
def test_prompt_with_image() -> list[UserMessage]:
    return [UserMessage(ImageContent(data=PNG, mime_type="image/png")), UserMessage("What is this?")]


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))

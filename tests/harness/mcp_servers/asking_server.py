"""An MCP server built with the official SDK, with the tools that the conformance suite calls in a session."""

import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("asking", log_level="CRITICAL")
CHOICES = [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}]


async def ask(context, message, **properties):
    schema = {"type": "object", "properties": properties}
    return str(await context.session.elicit_form(message, schema, context.request_id))


@server.tool()
async def test_tool_with_progress(context: Context) -> str:
    """Reports progress three times."""
    for done in (0, 50, 100):
        await anyio.sleep(0.05)
        await context.report_progress(done, 100)
    return "Done."


@server.tool()
async def test_elicitation(message: str, context: Context) -> str:
    """Asks for a name and an address."""
    return await ask(context, message, username={"type": "string"}, email={"type": "string"})


@server.tool()
async def test_elicitation_sep1034_defaults(context: Context) -> str:
    """Asks with a default of each type."""
    defaults = {"name": ("string", "John Doe"), "age": ("integer", 30), "score": ("number", 95.5)}
    fields = {name: {"type": kind, "default": value} for name, (kind, value) in defaults.items()}
    status = {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"}
    return await ask(context, "Check these.", **fields, status=status, verified={"type": "boolean", "default": True})


@server.tool()
async def test_elicitation_sep1330_enums(context: Context) -> str:
    """Asks with each kind of choice."""
    plain = {"type": "string", "enum": ["a", "b"]}
    single = {"untitledSingle": plain, "titledSingle": {"type": "string", "oneOf": CHOICES}}
    several = {"untitledMulti": plain, "titledMulti": {"anyOf": CHOICES}}
    lists = {name: {"type": "array", "items": items} for name, items in several.items()}
    return await ask(context, "Choose.", **single, **lists, legacyEnum=plain | {"enumNames": ["A", "B"]})


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))

"""A FastMCP server, written as its users write one. It runs in the peers' environment, on the port that it is given."""

import sys

from fastmcp import Context, FastMCP
from fastmcp.utilities.types import Image

server = FastMCP("Notes")


@server.tool
async def add_note(text: str, ctx: Context) -> list[str]:
    """Adds a note to this session's list, and returns the list."""
    notes = [*(await ctx.get_state("notes") or []), text]
    await ctx.set_state("notes", notes)
    return notes


@server.tool(annotations={"readOnlyHint": True})
def find_note(number: int) -> dict:
    """Finds a note."""
    raise LookupError(f"There is no note {number}.")


@server.tool(annotations={"readOnlyHint": True})
def draw() -> Image:
    """Draws the notes."""
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]), show_banner=False, log_level="critical")

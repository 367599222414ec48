"""The same skills as MCP tools, over Streamable HTTP. It keeps no session, and always answers with plain JSON."""

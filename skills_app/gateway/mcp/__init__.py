"""Serves the skills as MCP tools over Streamable HTTP. It keeps no sessions, and always answers with plain JSON."""

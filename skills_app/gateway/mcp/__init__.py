"""Serves skills to MCP clients, over Streamable HTTP."""

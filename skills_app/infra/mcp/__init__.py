"""Lasting connections to MCP servers, and the way to one that another worker holds."""

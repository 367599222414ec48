"""Turning an OpenAPI document or an MCP server into skills, and noticing when that source changes."""

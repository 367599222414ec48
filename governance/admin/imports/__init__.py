"""The pages for importing an API or an MCP server."""

"""A client of MCP servers. It is our own so that it goes through `Outbound`, and knows just when a call was sent."""

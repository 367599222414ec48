"""An MCP client. It replaces the SDK's so that requests go through `Outbound`, and the moment of sending is known."""

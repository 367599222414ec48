"""What an agent is told that it can call: lists, search, prompts and tool definitions."""

"""The long-running processes. Each is some of the same parts on one event loop."""

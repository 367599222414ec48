"""The long-running processes. Each runs a choice of parts, such as the web server or the workers, on one event loop."""

"""Tools for authors that need no server."""

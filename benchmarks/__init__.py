"""Measurements against loopback servers that each script starts itself."""

"""Ranks skills by how well they match a sentence from a user. docs/reference/search.md explains the method."""

"""Ranks skills by how well they match a sentence from a user. docs/search.md explains the method."""

"""Clients of a Skillward server that need only the standard library."""

from skills_app.client.agent import Agent, RefusedError, Reply
from skills_app.client.http import Client, Response, UnreachableError

__all__ = ["Agent", "Client", "RefusedError", "Reply", "Response", "UnreachableError"]

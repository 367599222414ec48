"""Clients of a Skillward server. Only `skills_app.client.langchain` needs more than the standard library."""

from skills_app.client.agent import Agent, RefusedError
from skills_app.client.http import Client, Response, UnreachableError
from skills_app.client.replies import Reply

__all__ = ["Agent", "Client", "RefusedError", "Reply", "Response", "UnreachableError"]

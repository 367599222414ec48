"""A client of a Skillward server that needs only the standard library."""

from skills_app.client.http import Client, Response, UnreachableError

__all__ = ["Client", "Response", "UnreachableError"]

"""Connects commands to the server at SKILLWARD_URL, with the API key in SKILLWARD_KEY."""

import os
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any
from urllib.parse import urlencode

import click

from governance.cli.json_output import CommandError, set_json_error
from governance.cli.output import tell
from governance.cli.progress import ProgressBar
from skills_app.client import Client, Response, UnreachableError
from skills_app.errors import Code

_MAX_PAGE_SIZE = 1000


def server_url() -> str:
    return os.environ.get("SKILLWARD_URL", "").strip().rstrip("/") or "http://127.0.0.1:8000"


def api_key() -> str:
    return os.environ.get("SKILLWARD_KEY", "").strip()


def name_and_version(skill: str) -> tuple[str, str]:
    name, _, number = skill.partition("@")
    if not number:
        raise click.UsageError(f"Name the version too, as in {name}@1.0.0.")
    return name, number


def name_and_optional_version(skill: str) -> tuple[str, str]:
    """Refuses NAME@ and an empty name, which in a script mean that a variable was not set."""
    name, at, number = skill.partition("@")
    if not name or (at and not number):
        raise click.UsageError(f"{skill!r} is neither NAME nor NAME@VERSION.")
    return name, number


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command so that it gets a `Client` as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        if not (key := api_key()):
            fix = "On the server: skillward account NAME --role R"
            raise CommandError(Code.UNAUTHENTICATED, "Set SKILLWARD_KEY to an API key.", fix)
        client = Client(server_url(), key)
        try:
            command(client, **options)
        except UnreachableError as error:
            cause = f"No Skillward server answers at {client.url}: {error}."
            fix = "Check SKILLWARD_URL, or start one with: skillward up"
            raise CommandError(Code.UNAVAILABLE, cause, fix, retryable=True) from None

    return run


def tell_failure(response: Response) -> None:
    if not (isinstance(response.body, dict) and {"error_message", "suggestion"} <= response.body.keys()):
        raise UnreachableError(f"it answered {response.status} with something other than Skillward's error")
    set_json_error(response.body)
    tell(f"Error: {response.body['error_message']}\nNext: {response.body['suggestion']}")


def body_or_exit(response: Response) -> Any:
    if not response.ok:
        tell_failure(response)
        raise click.exceptions.Exit(1)
    return response.body


def get(client: Client, path: str, query: Mapping[str, Any], headers: Mapping[str, str] = {}) -> Response:
    """Sends a GET, without the query's parameters that are None or empty."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return client.send("GET", f"{path}?{urlencode(given, errors='replace')}", None, headers)


def read_pages(
    client: Client,
    path: str,
    query: Mapping[str, Any] = {},
    *,
    limit: int | None = None,
    headers: Mapping[str, str] = {},
    key: str = "results",
) -> list[Any]:
    """Returns the rows of a list's pages, up to `limit`. `key` is the field of a page that has its rows."""
    rows: list[Any] = []
    cursor = None
    with ProgressBar("Reading") as bar:
        while True:
            size = _MAX_PAGE_SIZE if limit is None else min(_MAX_PAGE_SIZE, limit - len(rows))
            page = body_or_exit(get(client, path, {**query, "limit": size, "cursor": cursor}, headers))
            rows += page[key]
            bar.advance(len(page[key]))
            if not (cursor := page["next"]) or len(rows) == limit:
                return rows

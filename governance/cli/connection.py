"""Connects commands to the server at SKILLWARD_URL, with the API key in SKILLWARD_KEY."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from governance.cli.output import tell
from skills_app.client import Client, Response, UnreachableError


def server_url() -> str:
    return os.environ.get("SKILLWARD_URL", "").strip().rstrip("/") or "http://127.0.0.1:8000"


def name_and_version(skill: str) -> tuple[str, str]:
    name, _, number = skill.partition("@")
    if not number:
        raise click.UsageError(f"Name the version too, as in {name}@1.0.0.")
    return name, number


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command so that it gets a `Client` as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        key = os.environ.get("SKILLWARD_KEY", "").strip()
        if not key:
            raise click.ClickException(
                "Set SKILLWARD_KEY to an API key. On the server: skillward account NAME --role R"
            )
        client = Client(server_url(), key)
        try:
            command(client, **options)
        except UnreachableError as error:
            cause = f"No Skillward server answers at {client.url}: {error}."
            raise click.ClickException(f"{cause} Check SKILLWARD_URL, or start one with: skillward up") from None

    return run


def tell_failure(response: Response) -> None:
    tell(f"Error: {response.body['error_message']}\nNext: {response.body['suggestion']}")


def body_or_exit(response: Response) -> Any:
    if not response.ok:
        tell_failure(response)
        raise click.exceptions.Exit(1)
    return response.body

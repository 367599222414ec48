"""The command that lists the catalog."""

from typing import Any

import click

from governance.cli.connection import get, read_pages, with_client
from governance.cli.json_output import add_to_json, json_option
from governance.cli.output import tell
from governance.cli.owners.formatting import percent, state_of
from governance.cli.tables import show_table
from skills_app.client import Client
from skills_app.messages import shorten

_STATUSES = ("dev", "staging", "active", "deprecated", "inactive")
_KINDS = ("tool", "resource", "prompt", "package")
_MAX_TITLE_LENGTH = 50


@click.command("list")
@click.argument("text", default="")
@click.option("--tag", "tags", multiple=True, help="Only skills with this tag. Repeat it for any of several.")
@click.option("--status", type=click.Choice(_STATUSES), help="Only skills that have a version in this status.")
@click.option("--kind", type=click.Choice(_KINDS), help="Only skills of this kind.")
@click.option("--category", help="Only skills in this category.")
@click.option("--tier", type=click.Choice(["foundation", "domain", "composite"]), help="Only skills of this tier.")
@click.option("--user", default="", help="List what this key may call for this end user, instead of the catalog.")
@json_option
@with_client
def list_(client: Client, text: str, tags: tuple[str, ...], user: str, **filters: str | None) -> None:
    """List the skills, or those with TEXT in their name, title or description.

    An agent's key lists the skills that it may call.
    """
    query = filters | {"tags": ",".join(tags)}
    if user or get(client, "/api/v1/skills", {"limit": 1}).status == 403:
        tell("These are the skills that this key may call, and not the whole catalog.")
        skills = _list_callable(client, query, text, user)
    else:
        skills = _list_catalog(client, query | {"text": text})
    add_to_json({"results": skills})
    tell(f"Skills: {len(skills):,}. Next: skillward show NAME" if skills else "No skill was found.")


def _list_catalog(client: Client, query: dict[str, str | None]) -> list[dict[str, Any]]:
    skills = read_pages(client, "/api/v1/skills", query)
    # The usual statuses always have a column, and a retired one only when it was asked for.
    statuses = list(dict.fromkeys(["active", "staging", "dev", query["status"] or "active"]))
    rows = [
        (
            skill["name"],
            *(_versions_in(skill, status) for status in statuses),
            state_of(skill),
            skill["kind"],
            _title(skill),
        )
        for skill in skills
    ]
    show_table(("name", *statuses, "health", "kind", "title"), rows)
    return skills


def _versions_in(skill: dict[str, Any], status: str) -> str:
    def label(version: dict[str, Any]) -> str:
        is_partial = status == "active" and version["traffic_ratio"] < 1
        return version["version"] + (f" ({percent(version['traffic_ratio'])})" if is_partial else "")

    labels = [label(version) for version in skill["versions"] if version["status"] == status]
    return ", ".join(labels if len(labels) <= 2 else [labels[0], f"{len(labels) - 1} more"])


def _list_callable(client: Client, query: dict[str, str | None], text: str, user: str) -> list[dict[str, Any]]:
    # The agents' own search ranks skills by relevance, so TEXT is matched here to mean the same for every key.
    skills = [
        skill
        for kind in ([query["kind"]] if query["kind"] else _KINDS)
        for skill in read_pages(client, "/skills", query | {"kind": kind}, headers={"X-User-ID": user}, key="skills")
        if any(text.casefold() in skill[field].casefold() for field in ("name", "title", "description"))
    ]
    rows = [
        (skill["name"], skill["version"], skill["status"], skill["health"], skill["kind"], _title(skill))
        for skill in skills
    ]
    show_table(("name", "version", "status", "health", "kind", "title"), rows)
    return skills


def _title(skill: dict[str, Any]) -> str:
    """Returns the description if the title only repeats the name, which it does by default."""
    return shorten(skill["description" if skill["title"] in ("", skill["name"]) else "title"], _MAX_TITLE_LENGTH)

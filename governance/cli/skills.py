"""Commands that call, grant and release skills on a running server."""

import os
import secrets
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from governance.cli.completion import complete_name, complete_skill, complete_version
from governance.cli.connection import body_or_exit, name_and_version, with_client
from governance.cli.json_output import add_to_json, exit_with_error, json_option
from governance.cli.output import show, tell
from skills_app.client import Client
from skills_app.errors import Code
from skills_app.formats.exact_numbers import dumps


def end_user_options(command: Callable[..., None]) -> Callable[..., None]:
    token = click.option(
        "--consent-token", default="", envvar="SKILLWARD_CONSENT_TOKEN", help="Or SKILLWARD_CONSENT_TOKEN."
    )
    return click.option("--user", default="", help="The end user to act for.")(token(command))


@click.command()
@click.argument("skill", metavar="NAME[@VERSION]", shell_complete=complete_skill)
@click.argument("given", metavar="JSON", default="{}")
@end_user_options
@click.option("--context", default="", help="The task's id. A new one by default.")
@click.option("--dry-run", is_flag=True, help="Make every check, and contact no upstream.")
@json_option
@with_client
def call(client: Client, skill: str, given: str, user: str, consent_token: str, context: str, dry_run: bool) -> None:
    """Call a skill and print its reply. Give - as JSON to read the input from standard input."""
    name, _, version = skill.partition("@")
    headers = {
        "X-Skill-Context-ID": context or f"cli-{secrets.token_hex(4)}",
        "X-User-ID": user,
        "X-User-Consent-Token": consent_token,
        "X-Execution-Mode": "dry-run" if dry_run else "execute",
    }
    body = sys.stdin.buffer.read() if given == "-" else os.fsencode(given)
    on_waiting = partial(tell, "It waits for an owner or security to approve it.")
    response = client.call(name, version, body, headers, on_waiting)
    show(dumps(response.body, indent=2, ensure_ascii=False))
    call_id = body_or_exit(response)["execution_metadata"]["call_id"]
    add_to_json(response.body)
    tell(f"Next: see its record at {client.url}/admin/skills_app/call/{call_id}/change/")


@click.command()
@click.argument("name", shell_complete=complete_name)
@click.argument("account")
@click.option("--right", type=click.Choice(["call", "develop", "release"]), default="call", show_default=True)
@json_option
@with_client
def grant(client: Client, name: str, account: str, right: str) -> None:
    """Give an account a right on a skill."""
    granted = body_or_exit(client.manage("POST", "skills", name, "grants", body={"account": account, "right": right}))
    add_to_json(granted)
    show(f"{account} may {right} {name}.")
    tell(f"Next: {granted['next_step']}")


@click.command()
@click.argument("skill", metavar="NAME@VERSION", shell_complete=complete_version)
@click.option("--ratio", type=click.FloatRange(0, 1), help="The share of users, from 0 to 1.")
@click.option("--force", is_flag=True, help="As an admin, make it active at once. Needs --reason.")
@click.option("--waive-traffic", is_flag=True, help="As an owner, skip the gate's hold and count. Needs --reason.")
@click.option("--reason", default="", help="For the audit log.")
@json_option
@with_client
def release(client: Client, skill: str, ratio: float | None, force: bool, waive_traffic: bool, reason: str) -> None:
    """Move a version to its next stage: review, staging or active. For an active version, change its share."""
    name, number = name_and_version(skill)
    path = ("skills", name, "versions", number)
    version = body_or_exit(client.manage("GET", *path))
    if force or version["status"] not in ("dev", "active"):
        move = {"traffic_ratio": ratio, "force": force, "waive_traffic": waive_traffic, "reason": reason}
        version = body_or_exit(client.manage("POST", *path, "status", body={"status": "active", **move}))
    elif version["status"] == "dev":
        version = _leave_dev(client, path, version, reason)
    elif ratio is not None:
        share = {"version": number, "traffic_ratio": ratio, "reason": reason}
        body_or_exit(client.manage("PATCH", "skills", name, "rollout", body=share))
        version = body_or_exit(client.manage("GET", *path))
    add_to_json(version)
    is_active = version["status"] == "active"
    where = f"active for {version['traffic_ratio'] * 100:g}% of users" if is_active else "in staging"
    show(f"{skill} is {where}{' (forced)' if version['forced'] else ''}.")
    tell(f"Next: {version['next_step']}")


def _leave_dev(client: Client, path: tuple[str, ...], version: dict[str, Any], reason: str) -> Any:
    if not version["review_requested_at"] and all(review["role"] != "security" for review in version["reviews"]):
        asked = client.manage("POST", *path, "review-request")
        if asked.ok:
            # Exit with 1, because scripts read 0 as meaning that the version changed status.
            cause = "It stays in dev, and is now in security's inbox."
            tell(f"{cause}\nNext: {asked.body['next_step']}")
            add_to_json(asked.body)
            exit_with_error(Code.RELEASE_BLOCKED, cause, asked.body["next_step"])
    return body_or_exit(client.manage("POST", *path, "status", body={"status": "staging", "reason": reason}))

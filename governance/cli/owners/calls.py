"""The command that reads the records of calls, and decides the calls that wait for a person."""

from typing import Any
from uuid import UUID

import click

from governance.cli.completion import complete_skill
from governance.cli.connection import body_or_exit, name_and_optional_version, read_pages, with_client
from governance.cli.json_output import add_to_json, json_option
from governance.cli.output import show, tell
from governance.cli.owners.decisions import decision_of, decision_options
from governance.cli.owners.formatting import as_json, short_time
from governance.cli.tables import show_fields, show_table
from skills_app.client import Client
from skills_app.errors import Code

_STATES = ("awaiting_approval", "queued", "running", "succeeded", "failed")
_DEFAULT_LIMIT = 20


@click.command()
@click.argument("call_id", metavar="[ID]", required=False)
@click.option("--skill", metavar="NAME[@VERSION]", shell_complete=complete_skill, help="Only the calls of this skill.")
@click.option("--state", type=click.Choice(_STATES), help="Only the calls in this state.")
@click.option(
    "--error",
    "error_code",
    type=click.Choice([code.value for code in Code], case_sensitive=False),
    metavar="CODE",
    help="Only the calls that failed with this code, such as TIMEOUT.",
)
@click.option("--agent", metavar="ACCOUNT", help="Only the calls that this account made.")
@click.option("--client", "client_name", metavar="NAME", help="Only the calls from this client of a person.")
@click.option("--user", default="", help="Only the calls for this end user.")
@click.option("--context", "context_id", metavar="ID", help="Only the calls of this task.")
@click.option("--rule", metavar="NAME", help="Only the calls to which this rule applied.")
@click.option("--parent", "parent_id", type=click.UUID, help="Only the steps and fallbacks of this call.")
@click.option("--since", metavar="TIME", help="An ISO time, or how long ago, such as 10m, 2h or 7d.")
@click.option("--until", metavar="TIME", help="Written like --since.")
@click.option("--unsettled", is_flag=True, default=None, help="Only the writes whose outcome is still unknown.")
@click.option("--limit", type=click.IntRange(0), help=f"The most to list, or 0 for all.  [default: {_DEFAULT_LIMIT}]")
@click.option("--waiting", is_flag=True, help="List all the calls that you may approve, with their inputs.")
@decision_options
@click.option("--settle", type=click.Choice(["took_effect", "no_effect"]), help="Record an unknown outcome.")
@json_option
@with_client
def calls(
    client: Client,
    call_id: str | None,
    user: str,
    waiting: bool,
    approve: bool,
    reject: bool,
    comment: str,
    settle: str | None,
    **filters: Any,
) -> None:
    """List recent calls, newest first. With an ID, show that call, or approve, reject or settle it."""
    decision, has_filters = decision_of(approve, reject), any(value is not None for value in filters.values())
    if decision and settle:
        raise click.UsageError(f"Give --{decision} or --settle, and not both.")
    if comment and not (decision or settle):
        raise click.UsageError("--comment belongs to a decision. Add --approve, --reject or --settle.")
    if call_id is None:
        if decision or settle:
            raise click.UsageError(f"Name the call, as in: skillward calls ID --{decision or 'settle OUTCOME'}")
        if waiting and has_filters:
            raise click.UsageError("--waiting takes no filter. To filter, use --state awaiting_approval instead.")
        if waiting:
            _list_waiting(client, user)
        else:
            _list_calls(client, user, **filters)
        return
    if waiting or has_filters:
        raise click.UsageError("An ID names one call, so leave out the options that are for lists.")
    path = "calls", _checked_id(call_id)
    if decision:
        body = {"decision": decision, "comment": comment} | ({"user": user} if user else {})
        response = client.manage("POST", *path, "decision", body=body)
    elif settle:
        response = client.manage("POST", *path, "settlement", body={"outcome": settle, "comment": comment})
    else:
        response = client.manage("GET", *path, headers={"X-User-ID": user})
    _show_call(body_or_exit(response))


def _checked_id(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise click.UsageError(f"{text!r} is not a call's id. To list a skill's calls, use --skill NAME.") from None


def _list_calls(
    client: Client, user: str, skill: str | None, client_name: str | None, limit: int | None, **filters: Any
) -> None:
    query = filters | {"user": user, "client": client_name}
    if skill is not None:
        query["skill"], query["version"] = name_and_optional_version(skill)
    limit = _DEFAULT_LIMIT if limit is None else limit
    # One more is read, to learn whether any are left out. An agent sees only the calls of the user in the header.
    found = read_pages(client, "/api/v1/calls", query, limit=limit + 1 if limit else None, headers={"X-User-ID": user})
    shown = found[: limit or None]
    add_to_json({"results": shown, "has_more": len(found) > len(shown)})
    rows = [
        (c["id"], short_time(c["created_at"]), _skill(c), _result(c), c["duration_ms"], c["agent"], c["user"])
        for c in shown
    ]
    show_table(("id", "time", "skill", "result", "ms", "agent", "user"), rows)
    if len(found) > len(shown):
        tell(f"These are the latest {limit:,}. For more, raise --limit, or give 0 for all.")
    tell("Next: skillward calls ID" if shown else "No call was found.")


def _list_waiting(client: Client, user: str) -> None:
    add_to_json({"results": (waiting := read_pages(client, "/api/v1/approvals", {"user": user}))})
    for call in waiting:
        show_fields(_call_fields(call) | {"Expires": short_time(call["expires_at"]), "Input": as_json(call["input"])})
        show("")
    tell("Next: skillward calls ID --approve, or --reject" if waiting else "No call waits for your approval.")


def _show_call(call: dict[str, Any]) -> None:
    add_to_json(call)
    fields = {
        "Result": _result(call),
        "Cause": call.get("cause"),
        "Error": call.get("error_message"),
        "Duration": None if call["duration_ms"] is None else f"{call['duration_ms']} ms",
        "Retries": call["retry_count"] or None,
        "Context": call["context_id"],
        "Rules": [f"{rule}: {verdict}" for rule, verdict in call["rules"].items()],
        "Decided by": call["decided_by"],
        "Settlement": call["settlement"],
        "Unknown writes": [
            f"{each['skill']}, with the key {each['idempotency_key']}" for each in call["unknown_writes"]
        ],
        "Input": as_json(call.get("input")),
        "Output": as_json(call.get("output")),
    }
    show_fields(_call_fields(call) | fields)
    if call["state"] == "awaiting_approval":
        tell("Next: an approver can read its input with: skillward calls --waiting")
    elif call["unknown_writes"]:
        tell(f"Next: look at the upstream, then: skillward calls {call['id']} --settle took_effect, or no_effect")


def _call_fields(call: dict[str, Any]) -> dict[str, Any]:
    return {
        "Call": call["id"],
        "Skill": _skill(call),
        "Time": short_time(call["created_at"]),
        "Agent": call["agent"],
        "Client": call["client"],
        "User": call["user"],
        "Part of": call["parent_id"],
        "Held by": list(map(_hold, call["holds"])),
    }


def _hold(hold: dict[str, Any]) -> str:
    who = f"approved by {hold['approved_by']}" if hold["approved_by"] else f"for {' or '.join(hold['approvers'])}"
    return f"{hold['rule']}, {who}" + (f": {hold['message']}" if hold["message"] else "")


def _skill(call: dict[str, Any]) -> str:
    return "@".join(filter(None, (call["skill"], call["version"])))


def _result(call: dict[str, Any]) -> str:
    notes = ("dry run" if call["kind"] == "dry_run" else "", "degraded" if call["degraded"] else "")
    return ", ".join(filter(None, (call["error_code"] or call["state"], *notes)))

"""Commands that show and move a rollout, roll a version back, and switch a skill off."""

from typing import Any

import click

from governance.cli.completion import complete_name, complete_skill
from governance.cli.connection import body_or_exit, name_and_optional_version, with_client
from governance.cli.json_output import add_to_json, json_option
from governance.cli.output import show, tell
from governance.cli.owners.formatting import percent
from governance.cli.tables import show_fields, show_table
from skills_app.client import Client, UnreachableError
from skills_app.errors import Code, SkillwardError

_reason_option = click.option("--reason", default="", help="For the audit log.")


def _parse_steps(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        steps = None if text is None else [float(step) for step in text.split(",")]
    except ValueError:
        steps = []
    if steps is None or (steps and all(0 < step <= 1 for step in steps)):
        return steps
    raise click.BadParameter("Give shares from above 0 to 1, separated by commas, such as 0.05,0.2,1.")


@click.command()
@click.argument("skill", metavar="NAME[@VERSION]", shell_complete=complete_skill)
@click.option("--ratio", type=click.FloatRange(0, 1), help="Set the share of users, from 0 to 1. This stops a ramp.")
@click.option("--ramp", is_flag=True, help="Start a ramp, which raises the share in steps.")
@click.option("--steps", metavar="SHARES", callback=_parse_steps, help="The ramp's shares, such as 0.05,0.2,1.")
@click.option("--hold", metavar="DURATION", help="How long each step of the ramp lasts, such as 30m.")
@click.option("--stop-ramp", is_flag=True, help="Stop the ramp at its present share.")
@_reason_option
@json_option
@with_client
def rollout(
    client: Client, skill: str, ratio: float | None, ramp: bool, stop_ramp: bool, reason: str, **ramp_options: Any
) -> None:
    """Show a skill's shares and live calls, or change the share or the ramp of its newer active version.

    With a VERSION, a change is refused unless that is the newer active version.
    """
    name, number = name_and_optional_version(skill)
    ramp_options = {key: value for key, value in ramp_options.items() if value is not None}
    if ramp and stop_ramp:
        raise click.UsageError("Give --ramp or --stop-ramp, and not both.")
    if ramp_options and not ramp:
        raise click.UsageError("--steps and --hold describe a new ramp. Add --ramp.")
    change: dict[str, Any] = {} if ratio is None else {"traffic_ratio": ratio}
    if ramp or stop_ramp:
        change["ramp"] = ramp_options if ramp else None
    if change:
        change |= {"reason": reason} | ({"version": number} if number else {})
        response = client.manage("PATCH", "skills", name, "rollout", body=change)
    else:
        response = client.manage("GET", "skills", name, "rollout")
    _show_rollout(body_or_exit(response))


def _show_rollout(rollout: dict[str, Any]) -> None:
    add_to_json(rollout)
    rows = [
        (
            *(each["version"], each["status"], percent(each["share"]), each["calls"], percent(each["success_rate"])),
            *(each["p95_ms"], ", ".join(f"{code} {count}" for code, count in each["error_types"].items())),
        )
        for each in rollout["versions"]
    ]
    show_table(("version", "status", "users", "calls", "success", "p95 ms", "errors"), rows)
    if not rows:
        show(f"{rollout['name']} has no active or staging version.")
    ramp = rollout["ramp"]
    fields = {
        "Ramp": ramp and f"{', '.join(map(percent, ramp['steps']))}, each for {ramp['hold']}",
        "A/B report": [f"{each['name']}: {each['conclusion']}" for each in rollout["comparison"] or []],
        "Drift": rollout["drift"],
    }
    if any(fields.values()):
        show("")
        show_fields(fields)
    tell(f"Next: {rollout['next_step']}")


@click.command()
@click.argument("skill", metavar="NAME[@VERSION]", shell_complete=complete_skill)
@_reason_option
@json_option
@with_client
def rollback(client: Client, skill: str, reason: str) -> None:
    """Make the newer active version inactive, so that the older one serves its users.

    A skill's only active version must be named. Running the command twice therefore never rolls back two versions.
    """
    name, number = name_and_optional_version(skill)
    path = "skills", name
    number = number or _newer_of_two(body_or_exit(client.manage("GET", *path, "rollout")))
    add_to_json(body_or_exit(client.manage("POST", *path, "rollback", body={"version": number, "reason": reason})))
    show(f"{name}@{number} is rolled back.")
    add_to_json({"rollout": (after := body_or_exit(client.manage("GET", *path, "rollout")))})
    if after["version"]:
        show(f"{name}@{after['version']} serves {percent(after['traffic_ratio'])} of users.")
    else:
        show(f"{name} now has no active version.")
    tell(f"Next: to undo this, run: skillward release {name}@{number} --ratio SHARE")


def _newer_of_two(rollout: dict[str, Any]) -> str:
    name, newer = rollout["name"], rollout["version"]
    if newer is None:
        cause = f"{name} has no active version, so there is nothing to roll back."
        raise SkillwardError(Code.RELEASE_BLOCKED, cause, f"See its versions with: skillward show {name}")
    if sum(each["status"] == "active" for each in rollout["versions"]) == 1:
        cause = f"{newer} is the only active version of {name}, so rolling it back would leave its users with none."
        raise SkillwardError(Code.RELEASE_BLOCKED, cause, f"If you mean that, run: skillward rollback {name}@{newer}")
    return newer


@click.command()
@click.argument("name", shell_complete=complete_name)
@click.argument("state", type=click.Choice(["on", "off"]))
@_reason_option
@json_option
@with_client
def switch(client: Client, name: str, state: str, reason: str) -> None:
    """Use the kill switch: refuse every call of a skill, or allow calls again."""
    if "@" in name:
        raise click.UsageError("The kill switch stops every version, so give only the skill's name.")
    skill = body_or_exit(client.manage("PATCH", "skills", name, body={"enabled": state == "on", "reason": reason}))
    if not isinstance(skill, dict) or skill.get("name") != name:
        raise UnreachableError("it answered with something other than the skill")
    add_to_json(skill)
    show(f"{name} is switched {state}.")
    if state == "off":
        tell(f"Next: when it is safe again, run: skillward switch {name} on")

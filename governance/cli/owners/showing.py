"""The command that shows one skill or one version."""

from typing import Any

import click

from governance.cli.completion import complete_skill
from governance.cli.connection import body_or_exit, name_and_optional_version, with_client
from governance.cli.json_output import add_to_json, json_option
from governance.cli.output import show, show_finding, tell
from governance.cli.owners.formatting import as_json, percent, state_of, status_of, version_fields
from governance.cli.tables import show_fields, show_table
from skills_app.client import Client
from skills_app.client.http import route


@click.command("show")
@click.argument("skill", metavar="NAME[@VERSION]", shell_complete=complete_skill)
@json_option
@with_client
def show_(client: Client, skill: str) -> None:
    """Show a skill with its versions and grants, or one version with its reviews and findings.

    An agent's key shows the contract of a skill that it may call.
    """
    name, number = name_and_optional_version(skill)
    response = client.manage("GET", "skills", name, *(("versions", number) if number else ()))
    if response.status == 403:
        _show_contract(body_or_exit(client.send("GET", route("skills", name, *filter(None, [number])))))
    elif number:
        _show_version(body_or_exit(response))
    else:
        _show_skill(client, body_or_exit(response))


def _show_skill(client: Client, skill: dict[str, Any]) -> None:
    path = "skills", skill["name"]
    rollout = body_or_exit(client.manage("GET", *path, "rollout"))
    grants = body_or_exit(client.manage("GET", *path, "grants"))["results"]
    # A retired version's reviews are left to `show NAME@VERSION`, since a skill may have hundreds of such versions.
    for version in skill["versions"]:
        if version["status"] in ("dev", "staging", "active"):
            reviews = client.manage("GET", *path, "versions", version["version"], "reviews")
            version["reviews"] = body_or_exit(reviews)["results"]
    add_to_json(skill | {"grants": grants, "rollout": rollout, "next_step": rollout["next_step"]})
    show_fields(
        {
            "Skill": skill["name"],
            "Kind": skill["kind"],
            "Title": skill["title"],
            "Description": skill["description"],
            "Tier": skill["tier"],
            "Category": skill["category"],
            "Tags": ", ".join(skill["tags"]),
            "Health": state_of(skill),
            "Needed by": ", ".join(skill["needed_by"]),
            "Grants": [*_grants_by_right(grants), *(f"call: through the toolset {each}" for each in skill["toolsets"])]
            or "none",
        }
    )
    shares = {each["version"]: each["share"] for each in rollout["versions"]}
    rows = [
        (each["version"], status_of(each), percent(shares.get(each["version"])), each["health"], _reviews(each))
        for each in skill["versions"]
    ]
    show("")
    show_table(("version", "status", "users", "health", "reviews"), rows)
    tell(f"Next: {rollout['next_step']}")


def _grants_by_right(grants: list[dict[str, str]]) -> list[str]:
    holders: dict[str, list[str]] = {}
    for grant in grants:
        holders.setdefault(grant["right"], []).append(grant.get("account") or f"{grant['group']} (group)")
    return [f"{right}: {', '.join(names)}" for right, names in sorted(holders.items())]


def _reviews(version: dict[str, Any]) -> str:
    verbs = {"approve": "approved", "reject": "rejected"}
    return ", ".join(f"{each['role']} {verbs[each['decision']]}" for each in version.get("reviews", []))


def _show_version(version: dict[str, Any]) -> None:
    add_to_json(version)
    show_fields(version_fields(version))
    if version["findings"]:
        show("")
    for finding in version["findings"]:
        show_finding(finding)
    tell(f"Next: {version['next_step']}")


def _show_contract(contract: dict[str, Any]) -> None:
    add_to_json(contract)
    show_fields(
        {
            "Version": f"{contract['name']}@{contract['version']}",
            "Kind": contract["kind"],
            "Title": contract["title"],
            "Description": contract["description"],
            "Status": status_of(contract),
            "Health": contract["health"],
            "Side effects": ", ".join(contract["side_effects"]),
            "Consents": ", ".join(contract["consents"]),
            "Input schema": as_json(contract["input_schema"]),
            "Output schema": as_json(contract["output_schema"]),
        }
    )
    tell(
        "Next: skillward pull DIR" if contract["kind"] == "package" else f"Next: skillward call {contract['name']} JSON"
    )

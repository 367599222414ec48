"""The command that lists the versions that wait for review, shows one to its reviewer, and records the decision."""

from typing import Any

import click

from governance.cli.completion import complete_version
from governance.cli.connection import body_or_exit, name_and_version, read_pages, with_client
from governance.cli.json_output import add_to_json, json_option
from governance.cli.output import show, show_finding, tell
from governance.cli.owners.decisions import decision_of, decision_options
from governance.cli.owners.formatting import as_json, review_in_words, version_fields
from governance.cli.tables import one_line, show_fields, show_table
from skills_app.client import Client
from skills_app.errors import Code, SkillwardError

_SHOWN_KEYS = ("name", "version", "title", "description", "execution", "contract")


@click.command()
@click.argument("skill", metavar="[NAME@VERSION]", required=False, shell_complete=complete_version)
@decision_options
@click.option("--role", type=click.Choice(["security", "owner"]), help="Needed only if you have both roles.")
@click.option("--digest", help="Of the content that you read. The review is refused if the content has changed.")
@json_option
@with_client
def review(
    client: Client, skill: str | None, approve: bool, reject: bool, comment: str, role: str | None, digest: str | None
) -> None:
    """Show a version to its reviewer, or approve or reject it. With no version, list what waits for your review."""
    decision = decision_of(approve, reject)
    if not decision and (comment or role or digest is not None):
        raise click.UsageError("--comment, --role and --digest belong to a decision. Add --approve or --reject.")
    if skill is None:
        if decision:
            raise click.UsageError(f"Name the version to {decision}, as in: skillward review NAME@1.0.0 --{decision}")
        _list_waiting(client)
        return
    name, number = name_and_version(skill)
    path = "skills", name, "versions", number
    version = body_or_exit(client.manage("GET", *path))
    if not decision:
        _show_for_review(version, body_or_exit(client.manage("GET", *path, "diff")))
        return
    # An empty --digest, as from a script's unset variable, goes to the server and is refused.
    body = {"decision": decision, "comment": comment, "digest": version["digest"] if digest is None else digest}
    response = client.manage("POST", *path, "reviews", body=body | {"role": role or _only_role(client, name)})
    recorded, is_new = body_or_exit(response), response.status == 201
    add_to_json({"name": name, "version": number, **recorded, "is_new": is_new})
    show(one_line(f"{skill}{'' if is_new else ' has this review already'}: {review_in_words(recorded)}"))
    add_to_json({"next_step": (next_step := body_or_exit(client.manage("GET", *path))["next_step"])})
    tell(f"Next: {next_step}")


def _only_role(client: Client, name: str) -> str:
    roles = body_or_exit(client.manage("GET", "skills", name))["your_review_roles"]
    if not roles:
        cause = f"This key may not review {name}."
        raise SkillwardError(Code.FORBIDDEN, cause, "Use the key of someone in security, or of one of its owners.")
    if len(roles) > 1:
        raise click.UsageError("You have both roles, and may approve in only one. Add --role security or --role owner.")
    return roles[0]


def _list_waiting(client: Client) -> None:
    waiting = [
        {"name": skill["name"], **version, "role": "security" if version["status"] == "dev" else "owner"}
        for skill in read_pages(client, "/api/v1/skills", {"awaiting_your_review": True})
        for version in skill["versions"]
        if version["version"] in skill["awaiting_your_review"]
    ]
    add_to_json({"results": waiting})
    rows = [(f"{each['name']}@{each['version']}", each["status"], each["role"]) for each in waiting]
    show_table(("version", "status", "waits for"), rows)
    tell("Next: skillward review NAME@VERSION" if waiting else "Nothing waits for your review.")


def _show_for_review(version: dict[str, Any], diff: dict[str, Any]) -> None:
    add_to_json(version | {"diff": diff})
    show_fields(version_fields(version))
    show("")
    if diff["against"]:
        show_fields(
            {
                "Compared with": diff["against"],
                "Changes": [f"{each['kind']}: {each['message']}" for each in diff["changes"]] or "none",
                "Dependents": [
                    f"{each['name']}@{each['version']} needs {each['range']}" for each in diff["dependents"]
                ],
                "Called by": ", ".join(f"{agent} ({calls:,})" for agent, calls in diff["agents"].items()),
                "Recent calls": None if version["package"] else diff["replay"]["message"],
            }
        )
    else:
        for change in diff["changes"]:
            show(f"{change['kind']}: {change['message']}")
        if not version["package"]:
            show("No other version is live, so all that it may do is new. The rest of its manifest:")
            rest = version["manifest"] | version["manifest"]["contract"]
            show_fields({key: as_json(value) for key, value in rest.items() if key not in _SHOWN_KEYS})
    for file in diff["files"]:
        show(f"\n=== {file['path']} ({file['change']}{', not text' * file['binary']})")
        for line in [
            *(f"=== {note}" for note in file["notes"]),
            *file["lines"],
            *["=== More of it differs than is shown here."] * file["cut"],
        ]:
            show(line.expandtabs(4))
    show("")
    if all(finding["severity"] != "blocker" for finding in version["findings"]):
        show("It has no blockers.")
    for finding in version["findings"]:
        show_finding(finding)
    skill = f"{version['name']}@{version['version']}"
    tell(f"To read the whole {'package' if version['package'] else 'manifest'}: skillward download {skill}")
    if version["status"] in ("dev", "staging") and all(each["decision"] != "reject" for each in version["reviews"]):
        tell(f"Next: skillward review {skill} --digest {version['digest']} --approve, or --reject --comment WHY")
    else:
        tell(f"Next: {version['next_step']}")

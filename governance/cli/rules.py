from typing import IO
from urllib.parse import urlencode

import click

from governance.cli.connection import body_or_exit, with_client
from governance.cli.input_files import read_whole
from governance.cli.json_output import add_to_json, json_option, set_json_error, show_yaml
from governance.cli.output import show, show_finding, tell
from skills_app.client import Client


@click.group()
def policies() -> None:
    """Export rules to a YAML file, or load them from one."""


@policies.command()
@json_option
@with_client
def export(client: Client) -> None:
    """Write every rule to standard output."""
    show_yaml(body_or_exit(client.manage("GET", "policies", "export")))
    tell("Next: edit them, and apply the file with: skillward policies load FILE")


@policies.command()
@click.argument("file", type=click.File("rb"))
@click.option("--prune", is_flag=True, help="Delete the rules that the file does not hold.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--reason", default="", help="For the audit log.")
@json_option
@with_client
def load(client: Client, file: IO[bytes], prune: bool, dry_run: bool, reason: str) -> None:
    """Create and update rules from FILE, matching them by name. If any rule has an error, nothing changes."""
    query = urlencode({"prune": prune, "dry_run": dry_run, "reason": reason}, errors="replace")
    content = read_whole(file)
    kind = "application/json" if file.name.lower().endswith(".json") else "application/yaml"
    response = client.send("POST", f"/api/v1/policies/load?{query}", content, {"Content-Type": kind})
    if findings := [] if response.ok else [each for each in response.body["error"]["details"] if "fix" in each]:
        for finding in findings:
            show_finding(finding | {"file": file.name})
        set_json_error(response.body)
        raise click.ClickException("No rule was changed. Correct the errors and load it again.")
    add_to_json(outcomes := body_or_exit(response))
    for outcome, names in outcomes.items():
        for name in names:
            show(f"{'kept, though not in the file' if outcome == 'others' else outcome}: {name}")
    if dry_run:
        tell("Nothing was changed. Next: load it without --dry-run.")
    else:
        tell(f"Next: try them on a made-up call at {client.url}/admin/policies/rule/do/simulate/")

"""Commands that keep the catalog in a folder: export, plan and apply."""

import base64
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from governance import environment
from governance.cli.connection import body_or_exit, with_client
from governance.cli.json_output import CommandError, add_to_json, json_option, set_json_error
from governance.cli.output import file_errors, finding_text, show, tell
from governance.cli.progress import ProgressBar
from skills_app.client import Client, Response, UnreachableError
from skills_app.errors import Code

if TYPE_CHECKING:
    from skills_app.manifests.manifest import Manifest

_HAS_CHANGES = 2
_SIGNS = {"created": "+", "updated": "~", "deleted": "-"}
_MAX_LISTED = 20
# Git obeys a package's own file before any that export could write above it.
_GIT_WARNINGS = {
    ".gitignore": "can make git leave out files of its package. Add them with: git add --force {folder}",
    ".gitattributes": "can make git change its package's files. "
    'Before you add or check them out, put the line "**/skills/** -text -filter -ident" in .git/info/attributes.',
}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_client
def export(client: Client, folder: Path) -> None:
    """Write the server's catalog to DIR as YAML, with no secret. It replaces the files of an earlier export."""
    from skills_app.manifests.documents import write_yaml
    from skills_app.toolchain.catalog_folders import file_in, paths_in, write_file, write_package

    exported = body_or_exit(client.manage("GET", "catalog"))
    files = {path: file_in(folder, path) for path in (*exported["files"], *exported["withdrawn"])}
    written, removed = [], [path for path in exported["withdrawn"] if files[path].is_file()]
    with file_errors(), ProgressBar("Writing", len(exported["files"])) as bar:
        for path, value in exported["files"].items():
            written += [path] if write_file(files[path], write_yaml(value).encode()) else []
            bar.advance()
        for path in removed:
            files[path].unlink()
        count, stale, warnings = len(exported["files"]), list[str](), list[str]()
        for path, version in exported["packages"].items():
            contents = _package_contents(client, version) if version else {}
            changed, gone = write_package(folder, path, contents)
            count, written = count + len(contents), written + changed
            (stale if version else removed).extend(gone)
            for name in contents:
                if warning := _GIT_WARNINGS.get(name.rpartition("/")[2].lower()):
                    warnings.append(f"{folder / path / name} {warning.format(folder=folder / path)}")
        others = [path for path in paths_in(folder) if path not in files and path not in exported["packages"]]
    add_to_json(
        {"files": count, "written": written, "removed": removed + stale, "others": others, "warnings": warnings}
    )
    show(f"Exported {count} files to {folder}, of which {len(written)} changed.")
    for path in removed:
        show(f"Removed {folder / path}, because that version is inactive or rejected.")
    for path in stale:
        show(f"Removed {folder / path}, which that version does not have.")
    for path in others:
        show(f"Left {folder / path}, which is not from the server. It is still part of a plan.")
    for warning in warnings:
        tell(f"Warning: {warning}")
    tell(f"Next: commit it. Then, with another installation's URL and key: skillward plan {folder}")


def _package_contents(client: Client, version: str) -> dict[str, bytes]:
    from skills_app.packages.archives import read_archive

    name, number = version.split("@")
    return read_archive(io.BytesIO(body_or_exit(client.manage("GET", "skills", name, "versions", number, "manifest"))))


def _folder_options(command: Callable[..., None]) -> Callable[..., None]:
    folder = click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
    prune = click.option("--prune", is_flag=True, help="Also delete what the files lack, but no version or record.")
    return folder(prune(command))


def _request_for(client: Client, folder: Path, prune: bool) -> dict[str, Any]:
    from skills_app.toolchain.catalog_folders import read_files

    def is_stored(manifest: "Manifest") -> bool:
        skill = client.manage("GET", "skills", manifest.name)
        return skill.ok and any(each["digest"] == manifest.digest for each in skill.body["versions"])

    with file_errors():
        files = read_files(folder, environment.limits().document_bytes, is_stored)
    return {"files": {path: base64.b64encode(content).decode() for path, content in files.items()}, "prune": prune}


def _in_folder(finding: dict[str, Any], folder: Path) -> dict[str, Any]:
    return finding | {"file": str(folder / finding["file"])} if finding.get("file") else finding


def _send(client: Client, action: str, request: dict[str, Any], folder: Path) -> dict[str, Any]:
    with ProgressBar(f"Waiting for the server to {action} {len(request['files'])} files", has_count=False):
        response: Response = client.manage("POST", "catalog", action, body=request)
    details = response.body.get("error", {}).get("details", ()) if isinstance(response.body, dict) else ()
    if findings := [_in_folder(each, folder) for each in details if "fix" in each]:
        # These go to standard error, since a pipeline saves standard output as the plan.
        tell("\n".join(map(finding_text, findings)) + "\nNothing was changed.")
        set_json_error(response.body | {"error": response.body["error"] | {"details": findings}})
        raise click.exceptions.Exit(1)
    plan: dict[str, Any] = body_or_exit(response)
    return plan | {"forbidden": [_in_folder(each, folder) for each in plan["forbidden"]]}


def _line(sign: str, text: str, indent: str = "") -> str:
    """Escapes line breaks and invisible characters, so that nobody's text can pass for another line of the plan."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
    return f"{sign} {indent}{text}"


def _summary(changes: list[dict[str, Any]]) -> str:
    counts = Counter((change["kind"], change["outcome"]) for change in changes)
    return ", ".join(f"{kind} {outcome}: {count}" for (kind, outcome), count in counts.items())


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    if plan["changes"]:
        yield f"# Plan {plan['id']}\n# {_summary(plan['changes'])}"
    else:
        yield "No changes." if plan["consequences"] else "No changes. The server already has what the files hold."
    if any(change["kind"] == "version" for change in plan["changes"]):
        yield "# Each version lands in dev and asks for security's review. None is released."
    for change in plan["changes"]:
        yield ""
        yield _line(_SIGNS[change["outcome"]], f"{change['kind']} {change['name']}")
        for line in change["lines"]:
            yield _line(line["sign"], line["text"], "    ")
    if plan["consequences"]:
        yield "\n# Consequences:"
    for line in plan["consequences"]:
        yield _line(line["sign"], line["text"], "    ")
    if kept := plan["kept"]:
        yield "\n# Kept, though not in the files. --prune would remove these:"
        for each in kept[:_MAX_LISTED]:
            yield _line("#", f"{each['kind']} {each['name']}", "    ")
        if len(kept) > _MAX_LISTED:
            yield _line("#", f"and {len(kept) - _MAX_LISTED} more, which --json lists", "    ")


class _PlanUsageError(click.UsageError):
    exit_code = 1  # Click's own 2 would tell a pipeline that there are changes.


class _PlanCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except click.UsageError as error:
            raise _PlanUsageError(error.format_message(), error.ctx) from None


@click.command(cls=_PlanCommand)
@_folder_options
@json_option
@with_client
def plan(client: Client, folder: Path, prune: bool) -> None:
    """Show what applying DIR would change. Exits with 0 for no changes, 2 for some, and 1 on an error."""
    add_to_json(planned := _send(client, "plan", _request_for(client, folder, prune), folder))
    show("\n".join(_plan_lines(planned)))
    if planned["forbidden"]:
        tell(f"Applying it needs another key. {planned['forbidden'][0]['message']}")
    if planned["changes"]:
        tell(f"Next: skillward apply {folder}{' --prune' * prune} --plan {planned['id']}")
        raise click.exceptions.Exit(_HAS_CHANGES)


@click.command()
@_folder_options
@click.option("--plan", "plan_id", metavar="ID", help="Refuse unless the changes are still those of this plan.")
@click.option("--reason", default="", help="For the audit log, such as the commit.")
@json_option
@with_client
def apply(client: Client, folder: Path, prune: bool, plan_id: str | None, reason: str) -> None:
    """Make the server's catalog hold what DIR does: all of it, or nothing. New versions land in dev."""
    request = _request_for(client, folder, prune)
    planned = _send(client, "plan", request, folder)
    if planned["changes"]:
        request |= {"plan": planned["id"] if plan_id is None else plan_id, "reason": reason}
        try:
            planned |= {"changes": _send(client, "apply", request, folder)["changes"]}
        except (UnreachableError, KeyboardInterrupt) as error:
            cause = f"No answer was read: {str(error) or 'you interrupted it'}. All of it was applied, or none."
            raise CommandError(Code.OUTCOME_UNKNOWN, cause, f"To see which, run: skillward plan {folder}") from None
    add_to_json(planned)
    show("\n".join(_plan_lines(planned)))
    if planned["changes"]:
        show("\nApplied.")
    if any(change["kind"] == "version" for change in planned["changes"]):
        tell("Next: security reads what waits with: skillward review")

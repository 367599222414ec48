"""Commands for writing manifests. They need no server and no database."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from governance import environment
from governance.cli.connection import server_url
from governance.cli.json_output import CommandError, add_to_json, json_option
from governance.cli.output import save, show, show_finding, tell
from skills_app.errors import Code
from skills_app.toolchain import starters

if TYPE_CHECKING:
    from skills_app.toolchain.files import LocalManifest

manifest_paths = click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
package_version = click.option("--version", metavar="V", help="A package's version. By default, its metadata.version.")


def load_local(paths: Iterable[Path], version: str | None = None) -> "list[LocalManifest]":
    from skills_app.packages.loading import overridden_version
    from skills_app.toolchain.files import is_package, load_paths

    if not (loaded := load_paths(paths, environment.limits(), version)):
        cause = "No .yaml, .yml or .json manifest is there, and no SKILL.md."
        skipped = "Hidden folders, linked folders and node_modules are searched only if you name them."
        raise click.ClickException(f"{cause} {skipped} Write a manifest with: skillward new NAME")
    if version is not None and (other := next((each for each in loaded if not is_package(each.path)), None)):
        raise click.UsageError(f"--version is only for packages, and {other.path} is not one.")
    for local in loaded if version is None else ():
        if local.loaded and local.path.is_dir() and (written := overridden_version(local.loaded)):
            tell(f"{local.path}: the version is the folder's name, and not metadata.version, which is {written!r}.")
    return loaded


def show_errors(loaded: "list[LocalManifest]") -> bool:
    """Prints the errors that keep these manifests from being used together, and returns whether there were any."""
    from skills_app.toolchain.file_sets import FileSet

    files = FileSet(loaded)
    errors = [
        each for local in loaded for each in (files.duplicate_findings(local) if local.manifest else local.findings)
    ]
    for error in errors:
        show_finding(error.as_dict())
    if errors:
        add_to_json({"findings": [error.as_dict() for error in errors]})
    return bool(errors)


@click.command()
@click.argument("name")
@click.option("--method", type=click.Choice(starters.METHODS), default="mock", show_default=True)
def new(name: str, method: str) -> None:
    """Write a starter manifest, NAME.skill.yaml, in the current folder."""
    from skills_app.formats.mcp import BUILT_IN_TOOLS

    if not re.fullmatch("[a-z][a-z0-9_-]{0,63}", name) or name in BUILT_IN_TOOLS:
        raise click.BadParameter(
            "Use up to 64 lower-case letters, digits, _ and -, starting with a letter. "
            "A name for people, in any language, goes in the manifest's title.",
            param_hint="NAME",
        )
    files = starters.starter_files(name, method, f"{server_url()}/api/manifest.schema.json")
    if taken := [path for path in files if Path(path).exists() or Path(path).is_symlink()]:
        raise click.ClickException(f"{taken[0]} is there already. Choose another name, or move it away.")
    for path, text in files.items():
        save(Path(path), text.encode())
        show(f"Wrote {path}.")
    variable = f"{starters.variable_for(name)}_URL"
    destination = {
        "http": f"ORIGIN --env {variable}",
        "python": f"python:{starters.module_for(name)} --path FOLDER",
        "sql": f"sql:{name} --env {variable}",
    }.get(method)
    if destination:
        tell(f"To run, it needs this on the server: skillward allow {destination} --developer ACCOUNT")
    tell(f"Next: edit it, then: skillward validate {name}.skill.yaml")


@click.command()
@manifest_paths
@package_version
@click.option("--strict", is_flag=True, help="Fail on blockers and advice too.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write the findings to this JSON file.")
@json_option
def validate(paths: tuple[Path, ...], version: str | None, strict: bool, report: Path | None) -> None:
    """Check manifests and packages, or folders of them, both singly and against each other."""
    from skills_app.toolchain.file_sets import FileSet

    files, results = FileSet(loaded := load_local(paths, version)), list[dict[str, Any]]()
    counts = Counter(dict.fromkeys(("error", "blocker", "advice"), 0))
    for local in loaded:
        manifest, findings = local.manifest, [finding.as_dict() for finding in files.findings(local)]
        counts.update(severities := [finding["severity"] for finding in findings])
        valid = "error" not in severities and not (strict and findings)
        for finding in findings:
            show_finding(finding)
        if valid:
            show(f"{local.path}: {manifest} is valid{', but could not leave dev' if 'blocker' in severities else ''}.")
        facts = {key: getattr(manifest, key, None) for key in ("name", "version", "digest")}
        results.append({"file": str(local.path), **facts, "valid": valid, "findings": findings})
    failed = sum(not result["valid"] for result in results)
    summary = "Errors: {error}, blockers: {blocker}, advice: {advice}.".format_map(counts)
    show(f"{len(results) - failed} of {len(results)} valid. {summary}")
    add_to_json(document := {"valid": not failed, "counts": counts, "manifests": results})
    if report:
        text = json.dumps(document, indent=2, ensure_ascii=False)
        save(report, f"{text}\n".encode(errors="replace"))
    if failed:
        raise CommandError(
            Code.MANIFEST_INVALID, f"{failed} of {len(results)} failed.", "Correct them and validate again."
        )
    tell("Next: skillward register PATH")


@click.command()
def schema() -> None:
    """Print the JSON Schema of manifests, for an editor."""
    from skills_app.manifests.checks.structure import schema_text

    click.echo(schema_text(), nl=False)

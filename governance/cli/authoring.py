"""Commands that need no server and no database."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from governance.cli.output import show, show_finding, tell

if TYPE_CHECKING:
    from skills_app.toolchain.files import LocalManifest

manifest_paths = click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))


def load_local(paths: Iterable[Path]) -> "list[LocalManifest]":
    from skills_app.contracts.limits import Limits
    from skills_app.toolchain.files import load_paths

    try:
        limits = Limits.from_environment()
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    if loaded := load_paths(paths, limits):
        return loaded
    raise click.ClickException("No .yaml, .yml or .json manifest is there.")


@click.command()
@manifest_paths
@click.option("--strict", is_flag=True, help="Fail on advice too.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write the findings to this JSON file.")
def validate(paths: tuple[Path, ...], strict: bool, report: Path | None) -> None:
    """Check manifests, or folders of them."""
    results = []
    for local in load_local(paths):
        manifest, findings = local.manifest, [finding.as_dict() for finding in local.findings]
        valid = manifest is not None and not (strict and findings)
        for finding in findings:
            show_finding(finding)
        if valid:
            show(f"{local.path}: {manifest} is valid.")
        facts = {key: getattr(manifest, key, None) for key in ("name", "version", "digest")}
        results.append({"file": str(local.path), **facts, "valid": valid, "findings": findings})
    failed = sum(not result["valid"] for result in results)
    if report:
        try:
            text = json.dumps({"valid": not failed, "manifests": results}, indent=2, ensure_ascii=False)
            report.write_text(text + "\n", encoding="utf-8", errors="replace")
        except OSError as error:
            raise click.FileError(str(report), error.strerror) from None
    if failed:
        raise click.ClickException(f"{failed} of {len(results)} failed. Correct them and validate again.")
    tell("Next: skillward register PATH")


COMMANDS = [validate]

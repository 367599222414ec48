"""Commands that register manifests with a server, and download them from it."""

import contextlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from governance import environment
from governance.cli.authoring import load_local, manifest_paths, package_version, show_errors
from governance.cli.completion import complete_version
from governance.cli.connection import body_or_exit, name_and_version, tell_failure, with_client
from governance.cli.json_output import CommandError, add_to_json, json_option, show_yaml
from governance.cli.output import save, show, show_finding, tell, wants_json
from governance.cli.progress import ProgressBar
from skills_app.client import Client, Response, UnreachableError
from skills_app.errors import Code

if TYPE_CHECKING:
    from skills_app.toolchain.files import LocalManifest

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 2


@click.command()
@manifest_paths
@package_version
@click.option("--watch", is_flag=True, help="Go on, and register each again when its files change.")
@json_option
@with_client
def register(client: Client, paths: tuple[Path, ...], version: str | None, watch: bool) -> None:
    """Register manifests and packages, or folders of them, as dev versions.

    A package is a folder with SKILL.md, or a ZIP archive of one.
    """
    from skills_app.toolchain.file_sets import FileSet

    if watch and wants_json():
        raise click.UsageError("--watch never ends, so it has no result for --json. Give only one of them.")
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _Watcher(client, paths, version).run()
        tell("Next: skillward test NAME@VERSION")
        return
    if show_errors(loaded := load_local(paths, version)):
        raise CommandError(Code.MANIFEST_INVALID, "Nothing was registered.", "Correct the errors and register again.")
    # The list is added first, so that --json has the files that were done even if the server then goes away.
    add_to_json({"results": (results := list[dict[str, Any]]())})
    with ProgressBar("Registering", len(loaded)) as bar:
        for local in FileSet(loaded).dependencies_first():
            results.append(_as_result(local, _register(client, local)))
            bar.advance()
    if any(result["outcome"] == "refused" for result in results):
        raise click.exceptions.Exit(1)


def _as_result(local: "LocalManifest", response: Response) -> dict[str, Any]:
    outcome = "refused" if not response.ok else "registered" if response.status == 201 else "unchanged"
    facts = {key: getattr(local.manifest, key) for key in ("name", "version")}
    reply = {key: value for key, value in response.body.items() if key != "manifest"}
    return {"file": str(local.path), "outcome": outcome, **facts, **reply}


def _register(client: Client, local: "LocalManifest") -> Response:
    if local.loaded and (manifest := local.loaded.manifest).is_package:
        from skills_app.packages.archives import write_archive

        response = client.register_package(write_archive(manifest.name, local.loaded.contents), manifest.version)
    else:
        response = client.register(local.files)
    if not response.ok:
        tell(f"{local.path}: not registered.")
        tell_failure(response)
        return response
    state = "Registered" if response.status == 201 else "Unchanged:"
    show(f"{state} {local.manifest} ({response.body['status']}).")
    for finding in response.body["findings"]:
        show_finding(finding)
    tell(f"Next: {response.body['next_step']}")
    return response


class _Watcher:
    def __init__(self, client: Client, paths: tuple[Path, ...], version: str | None) -> None:
        self._client, self._paths, self._version = client, paths, version
        self._schemas: list[Path] = []
        # Maps each "name@version" to the digest that the server has accepted.
        self._sent_digests: dict[str, str] = {}

    def run(self) -> None:
        from skills_app.toolchain.files import file_stamps

        if missing := [path for path in self._paths if not path.exists()]:
            raise click.ClickException(f"{missing[0]} is not there.")
        tell("Watching for changes. Press Ctrl-C to stop.")
        handled, last, is_unavailable = None, None, False
        while True:
            # Wait until two polls see the same files, so that a file is not read while it is being saved.
            if (stamps := file_stamps([*self._paths, *self._schemas])) == last and stamps != handled:
                try:
                    handled, is_unavailable = stamps if self._send_changes() else None, False
                except UnreachableError as error:
                    if not is_unavailable:
                        tell(f"No server answers at {self._client.url}: {error}. It is tried again until one does.")
                    is_unavailable = True
                time.sleep(0 if handled == stamps else _RETRY_SECONDS)
            last = stamps
            time.sleep(_POLL_SECONDS)

    def _send_changes(self) -> bool:
        """Registers the manifests that changed. Returns False after a server error (5xx), which is worth a retry."""
        from skills_app.toolchain.file_sets import FileSet
        from skills_app.toolchain.files import load_paths

        files = FileSet(loaded := load_paths(self._paths, environment.limits(), self._version))
        self._schemas = [path for local in loaded for path in local.schema_paths]
        show_errors(loaded)
        statuses = [200]
        for local in files.dependencies_first():
            if (manifest := local.manifest) and self._sent_digests.get(str(manifest)) != manifest.digest:
                statuses.append(409 if files.duplicate_findings(local) else _register(self._client, local).status)
                if statuses[-1] < 300:
                    self._sent_digests[str(manifest)] = manifest.digest
        if 401 in statuses:
            raise click.exceptions.Exit(1)
        if all(local.manifest for local in loaded):
            for removed in sorted(self._sent_digests.keys() - {str(local.manifest) for local in loaded}):
                tell(f"No file holds {removed} any more. It stays on the server until it is deleted there.")
                del self._sent_digests[removed]
        return max(statuses) < 500


@click.command()
@click.argument("skill", metavar="NAME@VERSION", shell_complete=complete_version)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="By default, standard output, or NAME-VERSION.zip for a package.",
)
@json_option
@with_client
def download(client: Client, skill: str, output: Path | None) -> None:
    """Download a version as one file that registers again as it is: a manifest, or the ZIP archive of a package."""
    name, number = name_and_version(skill)
    content = body_or_exit(client.manage("GET", "skills", name, "versions", number, "manifest"))
    if content.startswith(b"PK"):
        _save_archive(content, output or Path(f"{name}-{number}.zip"), may_replace=bool(output))
        return
    if output:
        save(output, content)
    if wants_json() or not output:
        show_yaml(content)
    tell(f"Next: edit it, raise its version, then: skillward register {output or 'FILE'}")


def _save_archive(content: bytes, path: Path, *, may_replace: bool) -> None:
    if not may_replace and os.path.lexists(path):
        raise click.ClickException(f"{path} is there already. Name a file with --output.")
    save(path, content)
    add_to_json({"file": str(path)})
    show(f"Wrote {path}.")
    tell("Next: unpack it and edit it, then: skillward register FOLDER --version V")

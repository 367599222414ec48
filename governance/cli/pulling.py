"""The command that keeps a folder in step with the packages that a key may use."""

import hashlib
import io
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from governance.cli.connection import api_key, get, read_pages, with_client
from governance.cli.json_output import CommandError, add_to_json, json_option
from governance.cli.output import file_errors, show, tell
from governance.cli.skills import end_user_options
from skills_app.client import Client, Response, UnreachableError
from skills_app.client.http import route
from skills_app.errors import Code

if TYPE_CHECKING:
    from skills_app.toolchain.pulled_folders import PulledFolder

# With the agent, this picks the version for a key that names no user. A new context could pick another each time.
_CONTEXT = "pull"
_ATTEMPTS = 3
# Only these answers say that the user may not have a package. Any other failure removes nothing.
_WITHDRAWING = (
    *(Code.SKILL_NOT_FOUND, Code.SKILL_DISABLED, Code.POLICY_DENIED, Code.CONSENT_REQUIRED),
    *(Code.RESULT_WITHHELD, Code.APPROVAL_DENIED, Code.USER_INACTIVE),
)


@dataclass
class _PullResult:
    name: str
    # written, unchanged, removed, refused, held, skipped or failed.
    outcome: str
    version: str | None = None
    reason: str = ""
    # The files that differ from the version, and were left because a person wrote or edited them.
    kept: list[str] = field(default_factory=list)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@end_user_options
@click.option("--take-over", is_flag=True, help="Make the packages that came from another server follow this one.")
@json_option
@with_client
def pull(client: Client, folder: Path, user: str, consent_token: str, take_over: bool) -> None:
    """Write your version of each package to DIR/NAME, and remove those that you may no longer use.

    It never changes a file that you wrote or edited.
    """
    from skills_app.toolchain.pulled_folders import PullSource, open_pulled_folder

    headers = {"X-Skill-Context-ID": _CONTEXT, "X-User-ID": user, "X-User-Consent-Token": consent_token}
    add_to_json({"results": (results := list[dict[str, Any]]())})
    source = PullSource(client.url, hashlib.sha256(f"pull {api_key()}".encode(errors="replace")).hexdigest()[:16])
    with file_errors(), open_pulled_folder(folder, source) as pulled:
        (names, refusal), puller = _offered(client, headers), _Puller(client, headers, pulled)
        pulled.adopt(from_any_server=take_over)
        # Removals come first, so that a download that fails cannot delay them.
        for name in [*sorted(pulled.packages.keys() - names), *sorted(names)]:
            if result := puller.fetch(name) if name in names else puller.remove_unlisted(name, refusal):
                _show_result(result, folder)
                results.append(asdict(result))
    if behind := [each for each in results if each["kept"] or each["outcome"] in ("held", "skipped", "failed")]:
        cause = f"Not as the server has it: {', '.join(each['name'] for each in behind)}."
        raise CommandError(Code.STALE, cause, "See the lines above, then pull again.")
    tell(
        f"Next: point your agent at {folder}, and pull again to follow releases."
        if names
        else refusal or "This key has no package."
    )


def _offered(client: Client, headers: dict[str, str]) -> tuple[set[str], str]:
    """Returns the names of the user's packages and, for a deactivated user, the reason why there are none."""
    query = {"kind": "package"}
    if _code_of(first := get(client, "/skills", query | {"limit": "1"}, headers)) == Code.USER_INACTIVE:
        return set(), first.body["error_message"]
    return {skill["name"] for skill in read_pages(client, "/skills", query, headers=headers, key="skills")}, ""


def _show_result(result: _PullResult, folder: Path) -> None:
    label = f"{result.name}@{result.version}" if result.version else result.name
    show(f"{result.outcome.capitalize()}: {label}. {result.reason}".rstrip())
    for path in result.kept:
        show(f"    Kept your {folder / result.name / path}. Move it away to follow the server.")


class _Puller:
    def __init__(self, client: Client, headers: dict[str, str], pulled: "PulledFolder") -> None:
        self._client, self._headers, self._pulled = client, headers, pulled

    def remove_unlisted(self, name: str, reason: str) -> _PullResult | None:
        if skipped := self._skip_if_from_elsewhere(name):
            return skipped
        had_files = bool(self._pulled.packages[name].files)
        result = self._withdraw(name, reason or "It is no longer offered to you.")
        return result if had_files else None

    def _skip_if_from_elsewhere(self, name: str) -> _PullResult | None:
        if (package := self._pulled.packages.get(name)) is None or package.server == self._client.url:
            return None
        reason = (
            f"It was pulled from {package.server}, with another key. Give each server a folder of its own or, "
            "if this server has taken that one's place, pull once with --take-over."
        )
        return _PullResult(name, "skipped", package.version, reason)

    def _withdraw(self, name: str, reason: str) -> _PullResult:
        if (package := self._pulled.packages.get(name)) is None:
            return _PullResult(name, "refused", reason=reason)
        return _PullResult(name, "removed", package.version, reason, self._pulled.withdraw(name))

    def fetch(self, name: str) -> _PullResult:
        if skipped := self._skip_if_from_elsewhere(name):
            return skipped
        if self._pulled.is_persons_own(name):
            return _PullResult(name, "skipped", reason="Something of your own has that name. Move it away to get this.")
        for _ in range(_ATTEMPTS):
            if result := self._try_fetching(name):
                return result
        return _PullResult(name, "failed", reason="What the server sent does not match its list of files.")

    def _try_fetching(self, name: str) -> _PullResult | None:
        """Returns None if the user's version changed between the two requests."""
        from skills_app.packages.archives import read_archive

        pulled = self._pulled
        if not (listed := self._client.send("GET", route("skills", name, "files"), None, self._headers)).ok:
            return self._failure(name, listed)
        version, wanted = listed.body["version"], {file["path"]: file["sha256"] for file in listed.body["files"]}
        # Even with nothing to download, the request shows whether rules and consents still allow the package.
        has_all = not pulled.needs_contents(name, wanted)
        response = self._download(name, listed.body["digest"], has_all)
        contents = {}
        if response.status == 200:
            contents = read_archive(io.BytesIO(response.body))
            if {path: hashlib.sha256(content).hexdigest() for path, content in contents.items()} != wanted:
                return None
        elif _code_of(response) in (Code.STALE, Code.IDEMPOTENCY_MISMATCH, Code.RESULT_EXPIRED):
            return None
        elif response.status != 304:
            return self._failure(name, response)
        is_same = has_all and pulled.packages[name].version == version
        kept = pulled.update(name, version, wanted, contents)
        return _PullResult(name, "unchanged" if is_same else "written", version, kept=kept)

    def _download(self, name: str, digest: str, has_all: bool) -> Response:
        """A held or rejected download keeps its key, so a later pull of that version gets the answer to it."""
        if not (key := self._pulled.held.get(name, "")).startswith(digest):
            key = f"{digest}-{secrets.token_hex(16)}"
        headers = self._headers | ({"If-None-Match": f'"{digest}"'} if has_all else {"Idempotency-Key": key})
        response = self._client.send("GET", route("skills", name, "archive"), None, headers)
        if _is_pending(response) or _code_of(response) == Code.APPROVAL_DENIED:
            self._pulled.held[name] = key
        elif response.status < 500:
            self._pulled.held.pop(name, None)
        self._pulled.save()
        return response

    def _failure(self, name: str, response: Response) -> _PullResult:
        if _is_pending(response):
            return _PullResult(name, "held", reason="It waits for approval, or for a worker. Pull again later.")
        if not (code := _code_of(response)):
            raise UnreachableError(f"it answered {response.status} with something other than Skillward's error")
        if code in _WITHDRAWING:
            return self._withdraw(name, response.body["error_message"])
        return _PullResult(name, "failed", reason=response.body["error_message"])


def _code_of(response: Response) -> str | None:
    error = response.body.get("error") if isinstance(response.body, dict) else None
    return error.get("code") if isinstance(error, dict) else None


def _is_pending(response: Response) -> bool:
    return response.status == 202 or _code_of(response) == Code.IN_PROGRESS

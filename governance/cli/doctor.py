import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlencode

import click

from governance.cli.authoring import load_local, show_errors
from governance.cli.connection import api_key, body_or_exit, server_url, with_client
from governance.cli.json_output import CommandError, add_to_json, exit_with_error, json_option
from governance.cli.output import show, tell
from skills_app.client import Client, UnreachableError
from skills_app.client.http import route
from skills_app.errors import Code
from skills_app.manifests.lookup_problems import LookupProblem, misspelt_name, misspelt_version, not_registered
from skills_app.messages import nearest

if TYPE_CHECKING:
    from skills_app.manifests.manifest import Manifest

_CALL_URL = re.compile(r"(?P<server>.*?)(?:(?P<api>/api/v1)?(?:^|/)skill(?P<plural>s?)/(?P<rest>[^?#]*).*)?", re.DOTALL)
_FAILED_CHECKS = {"running": "The server is stopping.", "database": "The server cannot write to its database."}


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("url")
@click.option("--agent", metavar="ACCOUNT", help="Whose call it is. By default, that of SKILLWARD_KEY.")
@click.option("--user", default="", help="The end user that it is for.")
@json_option
def doctor(path: Path, url: str, agent: str | None, user: str) -> None:
    """Explain why a call to URL, such as http://HOST/skills/NAME/1.0.0, misses the skill in the manifest at PATH."""
    if show_errors(loaded := load_local([path])):
        raise CommandError(
            Code.MANIFEST_INVALID, "A manifest with errors is never registered.", "Correct them, then register it."
        )
    manifests = [local.manifest for local in loaded if local.manifest]
    url = url.strip()
    # The server's own URL is skipped, because its path may contain /skills/ too.
    parts = _CALL_URL.fullmatch(url, len(server_url()) if url.startswith(f"{server_url()}/") else 0)
    assert parts
    if parts["rest"] is None and "://" not in url:
        raise click.BadParameter("Give the call's URL, such as http://127.0.0.1:8000/skills/NAME.", param_hint="URL")
    problems = _route_problems(parts)
    name, _, number = unquote(parts["rest"] or "").strip("/").replace("@", "/").partition("/")
    manifest = _intended_manifest(manifests, name, number)
    if name and name != manifest.name:
        problems.append(misspelt_name(name, manifest.name))
    if number and number != manifest.version:
        # An unknown version is not reported here, because the server may have versions besides this manifest's.
        mistakes, meant = misspelt_version(number, [manifest.version])
        problems += [problem for problem in mistakes if problem.code != "version"]
        number = meant or number.lstrip("vV")
    _show_problems(problems)
    add_to_json({"reaches": None, "problems": list(map(asdict, problems))})
    server = url[: parts.end("server")].rstrip("/")
    if not api_key():
        tell(fix := "Set SKILLWARD_KEY to have its status, grant and ratio checked too.")
        exit_with_error(Code.UNAUTHENTICATED, "Only the URL was checked.", fix)
    if "://" in server and server != server_url():
        # The API key is sent only to SKILLWARD_URL, never to the host in the URL that is being diagnosed.
        tell(f"The URL is for {server}, and the server asked is {server_url()}. SKILLWARD_URL sets that.")
    _diagnose(manifest=manifest, number=number, agent=agent, user=user, url_problems=problems)


def _route_problems(parts: re.Match[str]) -> list[LookupProblem]:
    rest, fix = parts["rest"] or "", "Call /skills/NAME or /skills/NAME/VERSION."
    mistakes = {
        "/api/v1 is the management API, where nothing is called.": parts["api"],
        "The URL has /skill/, with no s.": parts["plural"] == "",
        "The URL ends with a slash.": rest.endswith("/"),
        "NAME@VERSION is for the command line, and not for a URL.": "@" in unquote(rest),
    }
    return [LookupProblem("route", cause, fix) for cause, applies in mistakes.items() if applies]


def _intended_manifest(manifests: "list[Manifest]", name: str, number: str) -> "Manifest":
    names = {manifest.name for manifest in manifests}
    close = list(names) if len(names) == 1 else nearest(name, names)
    if not close:
        raise click.ClickException(
            "None of those manifests has a name like the URL's. Give the one file that is meant."
        )
    versions = {manifest.version: manifest for manifest in manifests if manifest.name == close[0]}
    return versions.get(misspelt_version(number, list(versions))[1] or "") or list(versions.values())[-1]


def _show_problems(problems: list[LookupProblem]) -> None:
    for problem in problems:
        show(f"{problem.code}: {problem.message}\n    Fix: {problem.fix}")


@with_client
def _diagnose(
    client: Client, manifest: "Manifest", number: str, agent: str | None, user: str, url_problems: list[LookupProblem]
) -> None:
    if outages := _server_problems(client):
        _show_problems(outages)
    query = urlencode({key: text for key, text in {"version": number, "account": agent, "user": user}.items() if text})
    response = client.send("GET", f"/api/v1{route('skills', manifest.name, 'diagnosis')}?{query}")
    is_agent_key = response.status == 403 and not agent
    found = _diagnose_as_agent(client, manifest.name, number, user) if is_agent_key else body_or_exit(response)
    problems = [LookupProblem(**problem) for problem in found["problems"]]
    # The server would suggest a similar name, but the manifest's name is right, so report "not registered".
    problems = [not_registered(manifest.name)] if problems and problems[0].code == "name" else problems
    _show_problems(problems)
    add_to_json({"reaches": found["reaches"], "problems": list(map(asdict, [*url_problems, *outages, *problems]))})
    needs_fix = bool(url_problems or outages)
    if found["reaches"]:
        call = "Once that is corrected, the call" if needs_fix else "The call"
        show(f"{call} reaches {manifest.name}@{found['reaches']}.")
        if found["reaches"] != manifest.version:
            show(f"The manifest is {manifest.version}. Put that in the URL, or release it.")
    if needs_fix or not found["reaches"]:
        tell("Next: make those fixes, and run this again.")
        code = Code.UNAVAILABLE if outages else Code.SKILL_NOT_FOUND
        exit_with_error(code, "The call would not reach the skill.", "Make the fixes in `problems`.")
    tell(f"Next: skillward call {manifest.name}@{found['reaches']} JSON")


def _server_problems(client: Client) -> list[LookupProblem]:
    """Returns the reasons why the server refuses every call."""
    try:
        report = client.send("GET", "/readyz").body
    except UnreachableError:
        return []  # A proxy may keep this route private.
    if not isinstance(report, dict):
        return []
    causes = _FAILED_CHECKS | report.get("causes", {})
    failed = [name for name, passed in report.get("checks", {}).items() if not passed]
    fix = "Tell the server's operator. Calls get 503 until this is corrected."
    return [LookupProblem("server", causes.get(name, name), fix) for name in failed]


def _diagnose_as_agent(client: Client, name: str, number: str, user: str) -> dict[str, Any]:
    response = client.send("GET", route("skills", name, *filter(None, [number])), None, {"X-User-ID": user})
    if response.ok:
        return {"reaches": response.body["version"], "problems": []}
    tell("An agent is not told whether the cause is a grant, a status or a ratio. Use an author's key, with --agent.")
    problem = {"code": "not_found", "message": response.body["error_message"], "fix": response.body["suggestion"]}
    return {"reaches": None, "problems": [problem]}

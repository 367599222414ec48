import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click

from governance.cli.connection import body_or_exit, tell_failure, with_client
from governance.cli.import_jobs import WITHOUT_WAITING, follow
from governance.cli.json_output import add_to_json, exit_with_error, json_option, set_json_error
from governance.cli.output import show, tell
from skills_app.client import Client, Response
from skills_app.errors import Code, SkillwardError
from skills_app.messages import shorten

_MAX_NOTES = 20

Send = Callable[[dict[str, Any]], Response]


def _read_source(source: str, send: Send, *, is_a_document: bool, is_a_server: bool, has_auth: bool) -> Response:
    # This is imported late, so that the other commands start without the importer and the HTTP client.
    from governance.cli.import_sources import file_fields, url_fields

    if not source.lower().startswith(("http://", "https://", "stdio:", "${")):
        return send(file_fields(source))
    if is_a_server or not source.lower().startswith("http"):
        return send({"kind": "mcp", "url": source})
    # A URL such as /v3/api-docs does not show its kind, so it is tried as an MCP server and then as a document.
    is_a_document |= source.partition("?")[0].lower().endswith((".json", ".yaml", ".yml"))
    as_mcp = None if is_a_document else send({"kind": "mcp", "url": source})
    if as_mcp and (as_mcp.ok or as_mcp.body["error"]["code"] == Code.CONNECTION_REQUIRED):
        return as_mcp
    try:
        return send(url_fields(source))
    except SkillwardError as error:
        # The server may reach a host that this machine cannot, and only the server has the credential.
        if has_auth or error.code is Code.NETWORK_ERROR:
            if (by_server := send({"kind": "openapi", "url": source})).ok:
                return by_server
            failure = by_server.body["error_message"], by_server.body["suggestion"]
            error.suggestion += "\nThe server could not download it either: " + " ".join(failure)
        if as_mcp is None:
            raise
        tell(f"As an OpenAPI document:\nError: {error.message}\nNext: {error.suggestion}\nAs an MCP server:")
        cause = f"As an OpenAPI document: {error.message} As an MCP server: {as_mcp.body['error_message']}"
        set_json_error(error.as_body() | {"error_message": cause})
        tell_failure(as_mcp)
        raise click.exceptions.Exit(1) from None


def _source_of(item: dict[str, Any]) -> str:
    return str(item["source"]) if item["kind"] == "tool" else f"{item['kind']} {item['source']}"


def _tell_notes(items: list[dict[str, Any]]) -> None:
    names = defaultdict(list)
    for item in items:
        for note in item["notes"]:
            names[note].append(item["name"])
    commonest = sorted(names, key=lambda note: -len(names[note]))
    for note in commonest[:_MAX_NOTES]:
        tell(f"Note on {shorten(', '.join(names[note]), 100)}: {note}")
    if len(commonest) > _MAX_NOTES:
        tell(f"The import's page has {len(commonest) - _MAX_NOTES} more notes.")


@click.command("import")
@click.argument("source")
@click.option("--prefix", default="", help="What each skill's name begins with. It also becomes their tag.")
@click.option(
    "--kinds",
    "--kind",
    multiple=True,
    metavar="KINDS",
    help="For an MCP server: what to import, such as tool,resource,prompt. By default, only tools.",
)
@click.option("--base-url", help="For a document: replaces the server that it names.")
@click.option("--timeout", type=float, metavar="SECONDS", help="How long each skill waits for its upstream.")
@click.option("--token-env", metavar="NAME", help="The server's variable that holds a bearer token for the upstream.")
@click.option("--no-auth", is_flag=True, help="Send no credential, whatever the document says.")
@click.option("--audience", help="For OAuth2's client credentials: the audience that a token is asked for.")
@click.option("--resource", help="For OAuth2's client credentials: the resource that a token is asked for.")
@click.option("--provider", metavar="NAME", help="Call the upstream with each user's own account at this provider.")
@click.option("--scope", "scopes", multiple=True, help="A scope that the skills need at the provider. Repeat for more.")
@click.option("--preview", is_flag=True, help="Say what would be imported, and register nothing.")
@json_option
@with_client
def import_(client: Client, source: str, token_env: str | None, no_auth: bool, preview: bool, **options: Any) -> None:
    """Import skills as dev versions. SOURCE is an OpenAPI file or its URL, an MCP server's URL, or stdio:NAME."""
    if token_env and no_auth:
        raise click.UsageError("Give --token-env or --no-auth, and not both.")
    body = {name: value for name, value in options.items() if value not in (None, "", ())} | {"preview": preview}
    if options["kinds"]:
        body["kinds"] = re.findall(r"[^\s,，、]+", ",".join(options["kinds"]))
    if token_env or no_auth:
        body["auth"] = {"type": "bearer_token", "token_source": f"env:{token_env}"} if token_env else {}
    tell(f"Reading {source} ...")
    reply = _read_source(
        source,
        lambda fields: client.manage("POST", "imports", body=body | fields, headers=WITHOUT_WAITING),
        is_a_document="base_url" in body,
        is_a_server="kinds" in body,
        has_auth=bool(token_env),
    )
    job = follow(client, body_or_exit(reply))
    batch = body_or_exit(client.manage("GET", "imports", str(job["import"])))
    add_to_json(batch)

    for item in (*batch["planned"], *batch["imported"]):
        version = f"@{item['version']}" if item["version"] else ""
        show(f"{item['state']:<9}{item['name']}{version}  from {_source_of(item)}")
    for item in batch["skipped"]:
        show(f"skipped  {_source_of(item)}: {item['reason']}")
    for item in batch["removed"]:
        show(f"removed  {item['name']}: the source no longer has {_source_of(item)}, and the skill stays as it is")
    kinds = ("planned" if preview else "imported", "unchanged", "skipped")
    show(", ".join(f"{len(batch[kind])} {kind}" for kind in kinds) + ".")
    _tell_notes([*batch["planned"], *batch["imported"]])
    for note in batch["notes"]:
        tell(f"Note: {note} To import them, name them with --kinds.")
    for step in batch["setup"]:
        tell(f"Next: {step}")
    if not any(batch[kind] for kind in kinds[:2]):
        exit_with_error(Code.BAD_REQUEST, "The source has nothing that can be imported.", "`skipped` says why.")
    tell(f"Next: {'import them' if preview else 'review, release and grant them'} at {client.url}{batch['page']}")

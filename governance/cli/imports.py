import sys
from pathlib import Path
from typing import Any

import click

from governance import environment
from governance.cli.connection import body_or_exit, with_client
from governance.cli.output import show, tell
from skills_app.client import Client

_SKILLS_PER_REQUEST = 25


def _source_fields(text: str, base_url: str) -> dict[str, Any]:
    if text.lower().startswith(("http://", "https://", "stdio:", "${")):
        if base_url or text.lower().endswith((".json", ".yaml", ".yml")):
            raise click.UsageError("An address is taken for an MCP server. Download a document, and give its path.")
        return {"kind": "mcp", "url": text}
    try:
        if Path(text).stat().st_size > (limit := environment.limits().document_bytes):
            raise click.ClickException(f"{text} is larger than the limit of {limit:,} bytes.")
        return {"kind": "openapi", "document": Path(text).read_text(encoding="utf-8-sig"), "base_url": base_url}
    except OSError as error:
        raise click.ClickException(f"{text} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise click.ClickException(f"{text} is not UTF-8 text. Save it as UTF-8.") from None


@click.command("import")
@click.argument("source")
@click.option("--prefix", default="", help="What each skill's name begins with. It also becomes their tag.")
@click.option("--base-url", default="", help="For a document: replaces the server that it names.")
@click.option("--token-env", metavar="NAME", help="The server's variable that holds a bearer token for the upstream.")
@click.option("--preview", is_flag=True, help="Say what would be imported, and register nothing.")
@with_client
def import_(client: Client, source: str, prefix: str, base_url: str, token_env: str | None, preview: bool) -> None:
    """Import skills as dev versions. SOURCE is an OpenAPI file, an MCP server's URL, or stdio:NAME."""
    body = _source_fields(source, base_url) | {"prefix": prefix, "preview": True}
    body |= {"auth": {"type": "bearer_token", "token_source": f"env:{token_env}"}} if token_env else {}
    tell(f"Reading {source} ...")
    batch = body_or_exit(client.manage("POST", "imports", body=body))
    names = [] if preview else [item["name"] for item in batch["planned"]]
    for start in range(0, len(names), _SKILLS_PER_REQUEST):
        step = {"skills": names[start : start + _SKILLS_PER_REQUEST]}
        batch = body_or_exit(client.manage("POST", "imports", str(batch["id"]), "apply", body=step))
        tell(f"Registered {start + len(step['skills'])} of {len(names)}.")

    for item in (*batch["planned"], *batch["imported"]):
        version = f"@{item['version']}" if item["version"] else ""
        show(f"{item['state']:<9}{item['name']}{version}  from {item['source']}")
    for item in batch["skipped"]:
        show(f"skipped  {item['source']}: {item['reason']}")
    kinds = ("planned" if preview else "imported", "unchanged", "skipped")
    show(", ".join(f"{len(batch[kind])} {kind}" for kind in kinds) + ".")
    for step in batch["setup"]:
        tell(f"Next: {step}")
    tell(f"Next: {'import them' if preview else 'review, release and grant them'} at {client.url}{batch['page']}")
    if not any(batch[kind] for kind in kinds[:2]):
        sys.exit(1)

"""Reads the document that `skillward import` is given, from a file or a URL, as the fields of the request.

The document is sent bundled, so the server needs no other file and no destination for a public URL.
"""

import asyncio
from pathlib import Path
from typing import Any

import click

from governance import environment
from skills_app.formats.jsontext import to_json
from skills_app.imports.openapi.document import Api
from skills_app.imports.sources import web
from skills_app.imports.sources.folder import LocalFiles
from skills_app.infra.outbound import Outbound


def file_fields(text: str) -> dict[str, Any]:
    limits, path = environment.limits(), Path(text)
    try:
        with path.open("rb") as file:
            content = file.read(limits.document_bytes + 1)
    except OSError as error:
        raise click.ClickException(f"{text} cannot be read: {error.strerror}.") from None
    if len(content) > limits.document_bytes:
        raise click.ClickException(f"{text} is larger than the limit of {limits.document_bytes:,} bytes.")
    api = Api(content, limits, name=path.resolve().name, read=LocalFiles(path, limits.document_bytes).read)
    return {"kind": "openapi", "document": to_json(api.root)}


def url_fields(url: str) -> dict[str, Any]:
    async def connect() -> Outbound:
        return Outbound()

    limits = environment.limits()
    with asyncio.Runner() as runner:
        outbound = runner.run(connect())
        download = web.Download(
            lambda address, seconds: runner.run(web.get(outbound, address, seconds, limits)), limits
        )
        try:
            api = download.api(url)
        finally:
            runner.run(outbound.close())
    return {"kind": "openapi", "document": to_json(api.root), "url": download.url}

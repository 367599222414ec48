"""MCP's skills extension, which serves packages."""

import asyncio
import base64
import unicodedata
from typing import Any
from urllib.parse import quote, unquote

from skills_app.calls.requests import CallRequest
from skills_app.discovery.skills import MAX_LIMIT, SkillQuery
from skills_app.errors import SkillwardError
from skills_app.formats import mcp
from skills_app.gateway.mcp.context import McpContext
from skills_app.gateway.mcp.wire import RpcError
from skills_app.gateway.packages import load_bytes, package_read_by
from skills_app.infra import large_payloads
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg, shorten
from skills_app.packages.contents import SKILL_FILE
from skills_app.packages.texts import media_type_of
from skills_app.runners.package import find_file

SETTINGS: dict[str, Any] = {"directoryRead": True}
# An entry lists every file of its package.
_PAGE_SIZE = 50


def _uri(manifest: Manifest, path: str) -> str:
    return f"{mcp.SKILL_SCHEME}{manifest.name}/{quote(path)}"


def _name_and_path(context: McpContext) -> tuple[str, str]:
    uri = context.rpc.params.get("uri")
    if not isinstance(uri, str) or not uri.startswith(mcp.SKILL_SCHEME):
        raise RpcError(mcp.INVALID_PARAMS, msg("uri must be text such as skill://NAME/SKILL.md."))
    name, _, path = uri.removeprefix(mcp.SKILL_SCHEME).partition("/")
    return name, unicodedata.normalize("NFC", unquote(path))


def _unknown(context: McpContext) -> RpcError:
    uri = shorten(context.rpc.params["uri"], 200)
    cause = msg("{uri!r} is not one that this method serves to you. skills/list gives your packages.", uri=uri)
    return RpcError(mcp.INVALID_PARAMS, cause, data={"uri": uri})


async def _all_packages(context: McpContext) -> list[Manifest]:
    manifests, cursor = list[Manifest](), ""
    while True:
        page = await context.page(SkillQuery(kind=SkillKind.PACKAGE, limit=MAX_LIMIT, cursor=cursor))
        manifests += (version.manifest for version in page.versions)
        if not (cursor := page.next or ""):
            return manifests


async def _package_named(context: McpContext, name: str) -> Manifest:
    for manifest in await _all_packages(context):
        if manifest.name == name:
            return manifest
    raise _unknown(context)


def _entry(manifest: Manifest) -> dict[str, Any]:
    resources = [
        {"uri": _uri(manifest, path), "digest": f"sha256:{file.sha256}", "size": file.size}
        for path, file in manifest.files.items()
    ]
    return {"uri": _uri(manifest, SKILL_FILE), "frontmatter": manifest.frontmatter, "resources": resources}


def _resource(manifest: Manifest, path: str) -> dict[str, Any]:
    resource = {"uri": _uri(manifest, path), "name": path.rpartition("/")[2]}
    if path not in manifest.files:
        return resource | {"mimeType": "inode/directory"}
    if path == SKILL_FILE:
        resource |= {"name": manifest.name, "description": manifest.frontmatter["description"]}
    return {**resource, "mimeType": media_type_of(path), "size": manifest.files[path].size}


async def list_packages(context: McpContext) -> dict[str, Any]:
    page = await context.page(SkillQuery(kind=SkillKind.PACKAGE, limit=_PAGE_SIZE, cursor=context.rpc.cursor))
    more = {"nextCursor": page.next} if page.next else {}
    return {"skills": [_entry(version.manifest) for version in page.versions], **more}


async def as_resources(context: McpContext) -> list[dict[str, Any]]:
    return [_resource(manifest, SKILL_FILE) for manifest in await _all_packages(context)]


async def get_package(context: McpContext) -> dict[str, Any]:
    name, path = _name_and_path(context)
    if path != SKILL_FILE:
        raise _unknown(context)
    return {"skill": _entry(await _package_named(context, name))}


async def read_directory(context: McpContext) -> dict[str, Any]:
    name, folder = _name_and_path(context)
    manifest, prefix = await _package_named(context, name), f"{folder.rstrip('/')}/".lstrip("/")
    inside = (path.removeprefix(prefix) for path in manifest.files if path.startswith(prefix))
    if not (children := dict.fromkeys(prefix + rest.partition("/")[0] for rest in inside)):
        raise _unknown(context)
    return {"resources": [_resource(manifest, child) for child in children]}


async def read_file(context: McpContext) -> dict[str, Any]:
    """A size budget does not apply, since a client checks the whole file against its digest."""
    name, path = _name_and_path(context)
    reply, request = await context.call(name, SkillKind.PACKAGE, {"paths": [path]})
    if reply["status_code"] != 200:
        refusal = RpcError.of_reply(reply)
        refusal.code = mcp.INVALID_PARAMS if reply["status_code"] in (404, 410) else refusal.code
        raise refusal
    if request.dry_run:
        return {"contents": []}
    try:
        return {"contents": [await file_read_by(context, request, reply, path) | {"uri": context.rpc.params["uri"]}]}
    except SkillwardError as error:
        raise RpcError.of(error, mcp.INVALID_PARAMS) from None


async def file_read_by(context: McpContext, request: CallRequest, reply: dict[str, Any], path: str) -> dict[str, str]:
    """Returns the file that a successful call has read, as the contents of a resource."""
    find_file(manifest := await package_read_by(context.identity, request, reply), path)
    content = await asyncio.shield(load_bytes(manifest, path))
    body = await large_payloads.process(content, _text_or_blob, content)
    return {"uri": _uri(manifest, path), "mimeType": media_type_of(path), **body}


def _text_or_blob(content: bytes) -> dict[str, str]:
    if b"\0" not in content and (text := content.decode(errors="ignore")).encode() == content:
        return {"text": text}
    return {"blob": base64.b64encode(content).decode()}

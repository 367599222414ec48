"""The routes at which an agent reads a package. Each read is a call, which is checked and recorded like any other."""

import asyncio
import contextlib
import unicodedata
from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakValueDictionary

from django.conf import settings
from django.utils.http import content_disposition_header, parse_etags
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from skills_app.calls.admission.stages import Admission
from skills_app.calls.checks.identity import Identity, audience_for, user_for_reading
from skills_app.calls.checks.routing import of_another_kind, resolve_version
from skills_app.calls.ownership import default_context
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.runtime import current_runtime
from skills_app.errors import Code, SkillwardError
from skills_app.gateway.authentication import authenticate
from skills_app.gateway.requests import read_call_options, refuse_repeated_parameters, refuse_unknown_parameters
from skills_app.gateway.responses import envelope_response, json_response
from skills_app.manifests.manifest import Manifest, SkillKind
from skills_app.messages import msg
from skills_app.packages.archives import MEDIA_TYPE
from skills_app.packages.contents import SKILL_FILE
from skills_app.packages.texts import media_type_of
from skills_app.registry.package_files import archive_of, read_contents
from skills_app.runners.package import find_file

_CHUNK_BYTES = 256 * 1024
# These routes share their origin with the admin, so a browser must never run an author's HTML or SVG.
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
}
# The responses that are being sent share one copy of their bytes, since many users pull a new version at once.
_loads: WeakValueDictionary[tuple[str, str | None], asyncio.Task[bytes]] = WeakValueDictionary()


def load_bytes(manifest: Manifest, path: str | None) -> asyncio.Task[bytes]:
    """Reads one file or, with no path, the archive of the whole package."""

    def read() -> bytes:
        return archive_of(manifest) if path is None else read_contents(manifest, [path])[path]

    load = _loads.get(key := (manifest.digest, path))
    if load is None or (load.done() and (load.cancelled() or load.exception())):
        load = _loads[key] = asyncio.create_task(current_runtime().database.run(read))
    return load


async def _package_for(identity: Identity, request: CallRequest, user_id: str, number: str | None) -> Manifest:
    context_id = request.context_id or default_context(identity.caller.id, user_id)
    audience = await audience_for(current_runtime(), identity, user_id, context_id, request.name)
    manifest = resolve_version(identity.snapshot, audience, request.name, number).manifest
    if manifest.kind is not SkillKind.PACKAGE:
        raise of_another_kind(manifest, SkillKind.PACKAGE, msg("GET /skills?kind=package lists your packages."))
    return manifest


async def _requested_package(identity: Identity, request: CallRequest) -> Manifest:
    user_id = await user_for_reading(
        current_runtime(), identity, request.named_user, skips_ended=request.skips_ended_consents
    )
    return await _package_for(identity, request, user_id, request.version)


async def package_read_by(identity: Identity, request: CallRequest, reply: dict[str, Any]) -> Manifest:
    """Returns the version that a successful call read. It is resolved again, since the reply may be a replayed one."""
    return await _package_for(identity, request, request.user_id, reply["execution_metadata"]["skill_version"])


def _call_request(request: Request) -> CallRequest:
    refuse_unknown_parameters(query := request.query_params, ("version",))
    refuse_repeated_parameters(name for name, _ in query.multi_items())
    call_request = CallRequest(request.path_params["name"], query.get("version"), kind=SkillKind.PACKAGE)
    read_call_options(request.headers, call_request)
    call_request.skips_ended_consents = True  # A scheduled pull goes on sending a token after its consent has ended.
    return call_request


async def _admit(identity: Identity, request: CallRequest, paths: list[str]) -> dict[str, Any]:
    request.set_input({"paths": paths}, settings.LIMITS.nesting)
    (call := new_call(request)).note("authenticate", "ok")
    return (await Admission(current_runtime(), identity, request, call).answer()).reply


async def list_files(request: Request) -> Response:
    manifest = await _requested_package(await authenticate(request), _call_request(request))
    facts = {"name": manifest.name, "version": manifest.version, "digest": manifest.digest}
    files = list(map(vars, manifest.files.values()))
    return json_response(facts | {"frontmatter": manifest.frontmatter, "files": files})


async def read_file(request: Request) -> Response:
    identity, call_request = await authenticate(request), _call_request(request)
    path = unicodedata.normalize("NFC", request.path_params["path"])
    reply = await _admit(identity, call_request, [path])
    if reply["status_code"] != 200 or call_request.dry_run:
        return envelope_response(reply)
    manifest = await package_read_by(identity, call_request, reply)
    headers = _headers(reply, path.rpartition("/")[2], find_file(manifest, path).sha256)
    return await _download(load_bytes(manifest, path), headers | {"Content-Type": media_type_of(path)})


async def read_archive(request: Request) -> Response:
    """A caller that has the version already gets 304, after a dry run, which is not held and uses up no limit."""
    identity, call_request = await authenticate(request), _call_request(request)
    paths, is_current = [SKILL_FILE], False
    with contextlib.suppress(SkillwardError):  # Admission gives the same refusal, and records it.
        manifest = await _requested_package(identity, call_request)
        etags = [tag.removeprefix("W/") for tag in parse_etags(request.headers.get("if-none-match", ""))]
        paths, is_current = list(manifest.files), f'"{manifest.digest}"' in etags
    call_request.dry_run |= is_current
    reply = await _admit(identity, call_request, paths)
    if reply["status_code"] != 200 or (call_request.dry_run and not is_current):
        return envelope_response(reply)
    if list((manifest := await package_read_by(identity, call_request, reply)).files) != paths:
        cause = msg("{version} was replaced or deleted a moment ago.", version=manifest)
        raise SkillwardError(Code.STALE, cause, msg("Send the request again."))
    headers = _headers(reply, f"{manifest.name}-{manifest.version}.zip", manifest.digest)
    if is_current:
        return Response(None, 304, headers)
    return await _download(load_bytes(manifest, None), headers | {"Content-Type": MEDIA_TYPE})


def _headers(reply: dict[str, Any], filename: str, etag: str) -> dict[str, str]:
    metadata = reply["execution_metadata"]
    return _HEADERS | {
        "Content-Disposition": str(content_disposition_header(True, filename)),
        "ETag": f'"{etag}"',
        "X-Skill-Version": metadata["skill_version"],
        "X-Call-ID": metadata["call_id"],
    }


async def _download(load: asyncio.Task[bytes], headers: dict[str, str]) -> Response:
    size = len(await asyncio.shield(load))

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, size, _CHUNK_BYTES):
            yield load.result()[start : start + _CHUNK_BYTES]

    return StreamingResponse(chunks(), headers=headers | {"Content-Length": str(size)})

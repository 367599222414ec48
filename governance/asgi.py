"""The ASGI application. It sends agents' routes to the gateway, static files to Starlette, and the rest to Django."""

from typing import cast

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.db import OperationalError
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from governance.frequent_writes import is_frequent_write
from governance.handler import SyncViewHandler
from governance.scim.errors import MEDIA_TYPE, as_scim_error
from governance.scim.view import ScimRequestHandler
from governance.sign_in.handler import SignInHandler
from governance.sign_in.sessions import SessionStore
from skills_app.calls.checks.identity import authenticate_key
from skills_app.calls.errors import DATABASE_UNAVAILABLE, as_refusal
from skills_app.calls.runtime import current_runtime
from skills_app.errors import Code, SkillwardError
from skills_app.gateway import rest
from skills_app.gateway.requests import closing_headers, read_body, read_key
from skills_app.gateway.responses import envelope_response
from skills_app.limits import MAX_ARCHIVE_BYTES
from skills_app.messages import msg

# Enough for an upload of a manifest and its two schema files, plus the multipart overhead.
_MAX_BODY_BYTES = 3 * settings.LIMITS.manifest_bytes + 64 * 1024
# Escaping an imported document as a JSON string can make it three times as large.
_MAX_IMPORT_BYTES = 3 * settings.LIMITS.document_bytes + _MAX_BODY_BYTES
# A form that is shown again carries its file back as text, which is longer.
_LARGE_FORMS = {
    "/admin/skills_app/import/do/openapi/": _MAX_IMPORT_BYTES,
    "/admin/skills_app/skill/do/package/": 2 * MAX_ARCHIVE_BYTES,
}


def _remove_prefix(app: ASGIApp) -> ASGIApp:
    """Lets a request come with or without the URL prefix. Some proxies strip it, and health probes never send it."""
    prefix = settings.URL_PREFIX

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope['path']}/".startswith(f"{prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(prefix) or "/"}
        await app(scope, receive, send)

    return serve if prefix else app


def _add_prefix(app: ASGIApp) -> ASGIApp:
    """Gives Django the path that the browser sees, since it builds redirects and links from that."""
    prefix = settings.URL_PREFIX

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, "path": prefix + scope["path"]}, receive, send)

    return serve if prefix else app


_django = _add_prefix(cast(ASGIApp, SyncViewHandler()))
_frequent_writes = _add_prefix(cast(ASGIApp, SignInHandler()))
_PACKAGES = ("governance", "unfold", "django.contrib.admin", "drf_spectacular_sidecar")
_files = StaticFiles(packages=[(package, "static") for package in _PACKAGES])
_static = ExceptionMiddleware(Router([Mount("/static", _files)], redirect_slashes=False))
_BY_ROOT: dict[str, ASGIApp] = {
    "static": _static,
    # These have threads of their own, since a sign-in waits for the identity provider and a large group takes a second.
    "oidc": _add_prefix(cast(ASGIApp, SignInHandler(threads=12))),
    "scim": _add_prefix(cast(ASGIApp, ScimRequestHandler(threads=2))),
}


@_remove_prefix
async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == "/skills" and scope["method"] == "POST":
        scope = {**scope, "path": "/api/v1/skills"}  # Registering a manifest is the management API's work.
    root = scope["path"][1:].partition("/")[0]
    if root in rest.PATH_ROOTS:
        return await rest.router(scope, receive, send)
    request = Request(scope, receive)
    try:
        _check_url(scope)
        # The size limit is enforced here, because Django would first copy a body of any size to disk.
        body = await read_body(request, await _body_limit(request))
        if root != "static" and current_runtime().catalog.database_unavailable:
            raise as_refusal(OperationalError())
    except SkillwardError as error:
        if root == "scim":
            refusal, headers = as_scim_error(error)
            headers |= await closing_headers(request)
            return await JSONResponse(refusal, error.status, headers, MEDIA_TYPE)(scope, receive, send)
        return await envelope_response(error.as_body(), await closing_headers(request))(scope, receive, send)
    app = _BY_ROOT.get(root) or (_frequent_writes if is_frequent_write(scope) else _django)
    return await app(scope, replay_body(scope, receive, body), send)


def replay_body(scope: Scope, receive: Receive, body: bytes) -> Receive:
    """Returns a `receive` that delivers an already read body again, and sets Content-Length in `scope` to match."""
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    # A chunked request has no Content-Length, and Django would treat its body as empty.
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-length"]
    scope["headers"] = [*headers, (b"content-length", b"%d" % len(body))]
    return receive_again


async def _body_limit(request: Request) -> int:
    """Returns the maximum body size. Imports, catalogs and packages may be larger, from a key or a person."""
    runtime = current_runtime()
    try:
        if request.scope["path"] in ("/api/v1/imports", "/api/v1/catalog/plan", "/api/v1/catalog/apply"):
            await authenticate_key(runtime, read_key(request))
            return _MAX_IMPORT_BYTES
        if request.scope["path"] == "/api/v1/skills" and "zip" in request.headers.get("content-type", "").lower():
            await authenticate_key(runtime, read_key(request))
            return MAX_ARCHIVE_BYTES
        if limit := _LARGE_FORMS.get(request.scope["path"]):
            session = SessionStore(request.cookies.get(settings.SESSION_COOKIE_NAME))
            return limit if await runtime.database.run(session.get, SESSION_KEY) else _MAX_BODY_BYTES
    except DATABASE_UNAVAILABLE as error:
        raise as_refusal(error) from None
    return _MAX_BODY_BYTES


def _check_url(scope: Scope) -> None:
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise SkillwardError(Code.BAD_REQUEST, msg("The URL holds the NUL character."), msg("Remove %00 from it."))

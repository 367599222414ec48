"""One ASGI application: agents' routes go to the gateway, files to Starlette, and the rest to Django."""

from typing import cast

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.routing import Mount, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skills_app.errors import Code, SkillwardError
from skills_app.gateway import rest
from skills_app.gateway.requests import read_body
from skills_app.gateway.responses import json_response
from skills_app.messages import msg

# A manifest, its two schema files, and the form around them.
_MAX_BODY_BYTES = 3 * settings.LIMITS.manifest_bytes + 64 * 1024

_django = cast(ASGIApp, ASGIHandler())
_PACKAGES = ("governance", "unfold", "django.contrib.admin", "drf_spectacular_sidecar")
_files = StaticFiles(packages=[(package, "static") for package in _PACKAGES])
_static = ExceptionMiddleware(Router([Mount("/static", _files)], redirect_slashes=False))


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    root = scope["path"][1:].partition("/")[0]
    if root in rest.ROOTS:
        return await rest.router(scope, receive, send)
    try:
        _check_url(scope)
        # Django would copy a body of any size to disk before looking at it.
        body = await read_body(Request(scope, receive), _MAX_BODY_BYTES)
    except SkillwardError as error:
        return await json_response(error.as_body(), error.status)(scope, receive, send)
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    # A chunked request has no length, and Django would take its body for empty.
    headers = [(name, value) for name, value in scope["headers"] if name != b"content-length"]
    scope["headers"] = [*headers, (b"content-length", b"%d" % len(body))]
    return await (_static if root == "static" else _django)(scope, receive_again, send)


def _check_url(scope: Scope) -> None:
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise SkillwardError(Code.BAD_REQUEST, msg("The URL holds the NUL character."), msg("Remove %00 from it."))

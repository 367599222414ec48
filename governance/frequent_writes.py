"""Serves the routes that programs call all day, such as those that record a consent or give a client its tokens.

Django's own ASGI handler starts a thread for each request, and opens a database connection on it. That costs several
times what these views do. This one runs the same middleware and views on threads that last.
"""

import re
from io import BytesIO
from typing import Any, cast
from urllib.parse import unquote

from django.core.handlers.asgi import ASGIHandler, get_script_prefix
from django.http import HttpResponse
from django.urls import set_script_prefix
from starlette.types import Scope

from skills_app.infra.database import Database

# Only views that end quickly and stream nothing belong here, since they share a few threads.
_ROUTES = re.compile(
    r"POST /api/v1/consents|DELETE /api/v1/consents/[^/]+|PUT /api/v1/users/.+"
    r"|DELETE /api/v1/users/.+/connections/[^/]+|(GET|POST) /oauth/.+|GET /\.well-known/.+"
)
_THREADS = 4


def is_frequent_write(scope: Scope) -> bool:
    if scope["path"] == "/oauth/authorize" and "client_id=https://" in unquote(scope["query_string"]):
        return False  # It may wait for the client's metadata document.
    return bool(_ROUTES.fullmatch(f"{scope['method']} {scope['path']}"))


class FrequentWriteHandler(ASGIHandler):
    def __init__(self, threads: int = _THREADS) -> None:
        self.load_middleware(is_async=False)
        self._database = Database(threads)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        body = (await receive())["body"]  # asgi.py has read all of it.
        await self.send_response(await self._database.run(self._respond, scope, body), send)

    def _respond(self, scope: Scope, body: bytes) -> HttpResponse:
        set_script_prefix(get_script_prefix(scope))  # Django keeps it for each thread, and builds links from it.
        request, refusal = self.create_request(scope, BytesIO(body))
        response = cast(HttpResponse, self.get_response(request) if request else refusal)
        response.headers.setdefault("Content-Length", str(len(response.content)))
        return response

import contextlib
import http.client
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from skills_app.formats.exact_numbers import loads

if TYPE_CHECKING:
    from skills_app.manifests.documents import SourceFile

# This is longer than the server ever waits before it answers 202.
_TIMEOUT_SECONDS = 150


class UnreachableError(Exception):
    """No Skillward server answered."""


@dataclass(frozen=True)
class Response:
    status: int
    body: Any

    @property
    def ok(self) -> bool:
        return self.status < 300


def route(*segments: str) -> str:
    return "".join("/" + quote(segment, safe="", errors="replace") for segment in segments)


class Client:
    def __init__(self, url: str, key: str) -> None:
        self.url, self._key = url.rstrip("/"), key

    def send(self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}) -> Response:
        try:
            server = urlsplit(self.url)
            connect = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[server.scheme]
            connection = connect(server.netloc, timeout=_TIMEOUT_SECONDS)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise UnreachableError("it is not an http or https URL") from None
        sent = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json", **headers}
        try:
            connection.connect()
            # The server refuses a body that is too large without reading it all, and its reply can still be read.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, server.path + path, body, {name: t.encode() for name, t in sent.items()})
            reply = connection.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(getattr(error, "strerror", None) or type(error).__name__) from None
        except ValueError:
            raise UnreachableError("the key or a header holds a line break") from None
        finally:
            connection.close()
        if reply.headers.get_content_disposition() == "attachment":
            return Response(reply.status, content)
        try:
            return Response(reply.status, loads(content) if content else None)
        except ValueError:
            raise UnreachableError(f"it answered {reply.status} with something other than JSON") from None

    def manage(self, method: str, *segments: str, body: Any = None, headers: Mapping[str, str] = {}) -> Response:
        content = None if body is None else json.dumps(body).encode()
        return self.send(method, "/api/v1" + route(*segments), content, headers)

    def register(self, files: Mapping[str, "SourceFile"]) -> Response:
        boundary = secrets.token_hex(16)
        body = b""
        for part, file in files.items():
            name = file.name.rpartition("/")[2].translate({ord(char): "_" for char in '"\\\r\n'})
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{part}"; filename="{name}"\r\n\r\n'
            body += head.encode(errors="replace") + file.content + b"\r\n"
        body += f"--{boundary}--\r\n".encode()
        return self.send("POST", "/api/v1/skills", body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})

    def register_package(self, archive: bytes, version: str) -> Response:
        path = f"/api/v1/skills?version={quote(version, safe='')}"
        return self.send("POST", path, archive, {"Content-Type": "application/zip"})

    def call(
        self,
        name: str,
        version: str | None,
        given: bytes,
        headers: Mapping[str, str],
        when_held: Callable[[], None] | None = None,
    ) -> Response:
        """Calls a skill and waits until the call ends. Runs `when_held` if the call has to wait for approval."""
        response = self.send("POST", route("skills", name, *filter(None, [version])), given, headers)
        if when_held and response.status == 202 and response.body["execution_metadata"]["state"] == "awaiting_approval":
            when_held()
        while response.status == 202:
            path = route("calls", response.body["execution_metadata"]["call_id"])
            response = self.send("GET", f"{path}?wait=30", None, headers)  # The headers name the call's user.
        return response

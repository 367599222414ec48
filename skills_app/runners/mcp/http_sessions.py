"""One session with an MCP server over HTTP: its revision, its id and its cookies."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.infra.sessions import DETAILS_SEPARATOR

# Servers commonly refuse a longer header.
_MAX_COOKIE_CHARACTERS = 8000


@dataclass
class HttpSession:
    revision: str = ""
    id: str = ""
    # A load balancer may pin a session to one server by a cookie. A session talks to one server only, so a cookie's
    # Domain and Path are not needed.
    cookies: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: str) -> "HttpSession":
        name, _, cookies = stored.partition(DETAILS_SEPARATOR)
        revision, session_id = name.split(" ", 1)
        return cls(revision, session_id, from_json(decrypt(cookies)) if cookies else {})

    def as_stored(self) -> str:
        name = f"{self.revision} {self.id}"
        return f"{name}{DETAILS_SEPARATOR}{encrypt(to_json(self.cookies))}" if self.cookies else name

    def with_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Adds the session's headers. A cookie that the manifest sends wins over the server's of the same name."""
        own = {"MCP-Protocol-Version": self.revision, "Mcp-Session-Id": self.id}
        merged = {**headers, **{name: value for name, value in own.items() if value}}
        if self.cookies:
            written = [merged.pop(name) for name in headers if name.lower() == "cookie"]
            given = [pair.strip() for text in written for pair in text.split(";")]
            taken = {pair.partition("=")[0] for pair in given}
            kept = (f"{name}={value}" for name, value in self.cookies.items() if name not in taken)
            merged["Cookie"] = "; ".join([*given, *kept])
        return merged

    def keep_cookies(self, set_cookie_headers: Iterable[str]) -> None:
        for text in set_cookie_headers:
            pair, *attributes = text.split(";")
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not (name and equals and pair.isascii() and pair.isprintable()):
                continue
            changed = self.cookies | {name: value}
            if _has_expired(attributes):
                self.cookies.pop(name, None)
            elif sum(len(f"{key}={each}; ") for key, each in changed.items()) <= _MAX_COOKIE_CHARACTERS:
                self.cookies = changed


def _has_expired(attributes: list[str]) -> bool:
    values = {name.strip().lower(): value.strip() for name, _, value in (each.partition("=") for each in attributes)}
    with contextlib.suppress(KeyError, ValueError):
        return int(values["max-age"]) <= 0
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(values["expires"]).timestamp() <= time.time()
    return False

"""Reads the headers of an upstream's reply."""

import math
import time
from collections.abc import Iterable
from email.utils import parsedate_to_datetime

from skills_app.infra.outbound import HttpReply
from skills_app.schemas.sensitive_names import Sensitivity, sensitivity_of

_MAX_WAIT_SECONDS = 86_400
# A reset time above this is a Unix time, and any other is a number of seconds.
_MIN_UNIX_TIME = 10**9
_RATE_LIMIT_PREFIXES = ("X-RateLimit", "RateLimit", "X-Rate-Limit")


def all_headers(reply: HttpReply) -> dict[str, str]:
    """Returns each header under its name as sent and in lowercase. The values of a repeated one are joined."""
    names = {name for name in reply.headers if name.isascii()}
    return {str(spelling): header(reply, name) for name in names for spelling in (name, name.lower())}


def header(reply: HttpReply, name: str) -> str:
    return ", ".join(reply.headers.getall(name, ())).encode(errors="replace").decode()


def headers_for_caller(reply: HttpReply, names: Iterable[str]) -> dict[str, str]:
    """Returns those of the named headers that the reply has, except cookies and credentials."""
    found: dict[str, tuple[str, str]] = {}
    for name in names:
        if name in reply.headers and sensitivity_of(name) not in (Sensitivity.CREDENTIAL, Sensitivity.PASSWORD):
            found.setdefault(name.lower(), (name, header(reply, name)))
    return dict(found.values())


def is_rate_limited(reply: HttpReply) -> bool:
    """Returns whether the headers tell the client to wait, as GitHub's do when it reports a rate limit with 403."""
    is_used_up = any(reply.headers.get(f"{prefix}-Remaining") == "0" for prefix in _RATE_LIMIT_PREFIXES)
    return is_used_up or "Retry-After" in reply.headers


def retry_after(reply: HttpReply) -> int | None:
    text = reply.headers.get("Retry-After", "").strip()
    try:
        return _bounded(float(text) if text.replace(".", "", 1).isdecimal() else _seconds_until(text))
    except (ValueError, OverflowError):
        return None


def seconds_until_reset(reply: HttpReply) -> int | None:
    """Returns the time until a rate limit that is used up starts again."""
    for prefix in _RATE_LIMIT_PREFIXES:
        text = reply.headers.get(f"{prefix}-Reset", "")
        if reply.headers.get(f"{prefix}-Remaining") == "0" and text.isdecimal():
            return _bounded(float(text) - (time.time() if float(text) > _MIN_UNIX_TIME else 0))
    return None


def _seconds_until(date: str) -> float:
    return parsedate_to_datetime(date).timestamp() - time.time()


def _bounded(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0), _MAX_WAIT_SECONDS))

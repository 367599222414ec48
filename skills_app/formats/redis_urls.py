"""Reads REDIS_URL. Celery and redis-py read a URL differently, so both are given this one reading of it."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

_SENTINEL_EXAMPLE = "sentinel://HOST:26379;sentinel://HOST:26379/0?master_name=NAME"
_SENTINEL_OPTIONS = ("master_name", "sentinel_username", "sentinel_password")


class RedisUrlError(ValueError):
    """Its message completes a sentence that begins with "REDIS_URL". It never repeats a value, which may be secret."""


class RedisAddress(NamedTuple):
    # The host and port of the one server or, if there is a `master_name`, of each sentinel.
    hosts: list[tuple[str, int]]
    uses_tls: bool
    # Arguments for redis-py's connections to the server.
    options: dict[str, Any]
    master_name: str = ""
    sentinel_username: str = ""
    sentinel_password: str = ""


def _boolean(text: str) -> bool:
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[text.lower()]


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise ValueError
    return float(text)


def _verification(text: str) -> str:
    # Celery's documentation writes CERT_REQUIRED, and redis-py's writes required.
    if (level := text.lower().removeprefix("cert_")) not in ("required", "optional", "none"):
        raise ValueError
    return level


def _readable_path(text: str) -> str:
    if not os.access(text, os.R_OK):
        raise ValueError
    return text


# For each option, the function that reads it, and the words for what it must be.
_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(("username", "password", "client_name", "ssl_password", *_SENTINEL_OPTIONS), (str, "text")),
    **dict.fromkeys(("db", "health_check_interval"), (_whole_number, "a whole number")),
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout"), (_seconds, "from above 0 to 3600 seconds")),
    **dict.fromkeys(("socket_keepalive", "ssl_check_hostname"), (_boolean, "true or false")),
    **dict.fromkeys(
        ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"), (_readable_path, "a readable path")
    ),
    "ssl_cert_reqs": (_verification, "required or none"),
}


def parse_redis_url(url: str) -> RedisAddress:
    scheme = url.partition("://")[0]
    if scheme not in ("redis", "rediss", "sentinel", "sentinels"):
        raise RedisUrlError("must start with redis://, rediss://, sentinel:// or sentinels://.")
    has_sentinels, uses_tls = scheme.startswith("sentinel"), scheme in ("rediss", "sentinels")
    hosts, given = [], dict[str, str]()
    for part in re.split(rf";\s*(?={scheme}://)", url.rstrip(";")) if has_sentinels else [url]:
        host, pairs = _read_part(part, has_sentinels)
        hosts.append(host)
        for name, text in pairs:
            if text and given.setdefault(name, text) != text:
                raise RedisUrlError(f"has two different values for {name}.")
    options = {name: _read_option(name, text) for name, text in given.items()}
    for name in options:
        if name.startswith("ssl_") and not uses_tls:
            raise RedisUrlError(f"has {name}, so it must start with {scheme}s://, which turns TLS on.")
        if name in _SENTINEL_OPTIONS and not has_sentinels:
            raise RedisUrlError(f"has {name}, so it must list sentinels, as in {_SENTINEL_EXAMPLE}")
    if has_sentinels and "master_name" not in options:
        raise RedisUrlError(f"needs the master's name, as in {_SENTINEL_EXAMPLE}")
    if "ssl_keyfile" in options and "ssl_certfile" not in options:
        raise RedisUrlError("has ssl_keyfile, so it needs ssl_certfile too.")
    for_sentinels = [options.pop(name, "") for name in _SENTINEL_OPTIONS]
    verified = {"ssl_cert_reqs": "required", "ssl_check_hostname": True} if uses_tls else {}
    return RedisAddress(hosts, uses_tls, verified | options, *for_sentinels)


def _read_part(url: str, is_sentinel: bool) -> tuple[tuple[str, int], list[tuple[str, str]]]:
    """Returns the host and port of one URL, and everything else in it as pairs of an option and its text."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "localhost", parts.port or (26379 if is_sentinel else 6379)
        if parts.fragment or re.search(r"[,;\s]", host) or re.search(r"[,;]\s*\w+://", url) or "@" in parts.path:
            raise ValueError
    except ValueError:
        fix = "Percent-encode any / ? # or @ in its password."
        raise RedisUrlError(f"cannot be read. {fix} Write several hosts as {_SENTINEL_EXAMPLE}") from None
    pairs = [("username", parts.username or ""), ("password", parts.password or ""), ("db", parts.path.strip("/"))]
    # A plus sign stays a plus sign, because generated passwords often have one.
    query = parse_qsl(parts.query.replace("+", "%2B"))
    return (host, port), [(name, unquote(text)) for name, text in pairs] + query


def _read_option(name: str, text: str) -> Any:
    if name not in _OPTIONS:
        raise RedisUrlError(f"has the unknown option {name}. The options are {', '.join(sorted(_OPTIONS))}.")
    read, wanted = _OPTIONS[name]
    try:
        return read(text)
    except (ValueError, KeyError):
        subject = "the database after the host" if name == "db" else name
        raise RedisUrlError(f"cannot be used: {subject} must be {wanted}.") from None

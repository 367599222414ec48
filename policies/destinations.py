"""Destinations as plain values, and checks of origins and variable names."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from yarl import URL

# The queue of the calls whose destination names none, and the queue of the scheduled jobs.
CALLS_QUEUE, JOBS_QUEUE = "calls", "jobs"
QUEUE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
PACKAGE = re.compile(r"python:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_PLATFORM_VARIABLE = re.compile(
    r"(SKILLWARD|DJANGO|CELERY|GRANIAN|POSTGRES|OTEL)_.*|(DATABASE|REDIS)_URL(_FILE)?|REDIS_PASSWORD"
    r"|PG(PASS|HOST|PORT|USER|DATABASE|SSL|SERVICE)[A-Z]*",
    re.IGNORECASE,
)
_HOST = re.compile(r"[a-z0-9_.-]{1,253}|[0-9a-f:.]+")
# The IPv6 equivalent of the link-local address at which cloud hosts serve their credentials.
_METADATA_NETWORK = ipaddress.ip_network("fd00:ec2::/32")


@dataclass(frozen=True)
class DestinationEntry:
    origin: str
    variables: frozenset[str]
    developer_ids: frozenset[int]
    ca_certificates: str
    max_concurrency: int | None
    command: tuple[str, ...]
    path: str
    queue: str
    # The encrypted values of those of its variables that were set in the admin.
    secrets: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)


def is_platform_variable(name: str) -> bool:
    return bool(_PLATFORM_VARIABLE.fullmatch(name))


@lru_cache(maxsize=1024)
def is_link_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_link_local or address in _METADATA_NETWORK


@lru_cache(maxsize=4096)
def split_origin(url: str) -> tuple[str, str] | None:
    """Splits a URL into its normalised origin and the rest. Returns None unless it is a plain http or https URL."""
    match = re.fullmatch(r"(https?://[^/?#@\\\s]+)([/?].*)?", url, re.IGNORECASE)
    if match is None:
        return None
    try:
        parsed = URL(match[1])
        if not _HOST.fullmatch(parsed.raw_host or "") or not parsed.port:
            return None
    except ValueError:
        return None
    port = "" if parsed.is_default_port() else f":{parsed.port}"
    return f"{parsed.scheme}://{parsed.host_subcomponent}{port}", match[2] or ""


def origin_in(url: str) -> str:
    """Returns a URL's normalised origin, or "" unless it is a plain http or https URL."""
    return (split_origin(url) or ("",))[0]

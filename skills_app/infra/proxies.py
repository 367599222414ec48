"""Chooses the proxy for a request from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY, in either case."""

import contextlib
import os
import socket
from functools import cache, lru_cache

from yarl import URL

from policies.destinations import is_link_local
from skills_app.messages import msg

_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class UnusableProxyError(Exception):
    """A request cannot go through its proxy. The message never quotes the proxy's URL, which may hold a password."""


@cache
def proxy_variables() -> dict[str, str]:
    return {name: os.environ[name] for each in _VARIABLES for name in (each, each.upper()) if name in os.environ}


def _no_proxy() -> str:
    return os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")


def bypass_proxy(host: str) -> None:
    """Adds a host to this process's NO_PROXY."""
    if proxy_variables() and (listed := _no_proxy()) != "*":
        os.environ["no_proxy"] = f"{listed},{host}".lstrip(",")
        proxy_variables.cache_clear()


@lru_cache(maxsize=1024)
def proxy_for(origin: URL) -> URL | None:
    """Returns the origin's proxy, or None to go direct. It decides as `requests` does for single sign-on."""
    from requests.utils import get_environ_proxies, select_proxy

    # `requests` matches no port after an IP address, and no default port.
    is_exempt = f"{origin.raw_host}:{origin.port}" in map(str.strip, _no_proxy().split(","))
    if is_exempt or not (written := select_proxy(str(origin), get_environ_proxies(str(origin)))):
        return None
    if is_link_local(_as_address(origin.raw_host or "")):
        raise UnusableProxyError(msg("its address is link-local, which is never reached"))
    with contextlib.suppress(ValueError):
        proxy = URL(written if "://" in written else f"http://{written}")
        # aiohttp encodes a proxy's credentials as Latin-1, and would raise if it could not.
        f"{proxy.user}{proxy.password}".encode("latin-1")
        if proxy.scheme in ("http", "https") and proxy.host and proxy.port:
            return proxy
    raise UnusableProxyError(msg("the proxy's variable does not hold a usable http or https URL"))


def _as_address(host: str) -> str:
    """Returns an IPv4 address in its usual form, since a proxy also takes one in hexadecimal or as a single number."""
    try:
        return socket.inet_ntoa(socket.inet_aton(host.rstrip(".")))
    except OSError:
        return host

"""Decides which redirects are followed: those that keep the request as it is, and send it to the same origin."""

from collections.abc import Collection
from urllib.parse import quote, unquote, unquote_plus

from yarl import URL

MAX_REDIRECTS = 5
KEEPS_THE_REQUEST = (307, 308)
_KEPT_IN_URLS = "%/:?#=&@!$'()*+,;[]~"


def redirect_target(url: URL, location: str, credentials: Collection[str]) -> URL | None:
    """Returns where a 307 or 308 leads, or None if it leaves the origin. Credentials in the query are carried over."""
    try:
        # The Location's own escapes are kept, because %2F and / name different resources.
        target = url.join(URL(quote(location, _KEPT_IN_URLS, errors="surrogateescape"), encoded=True))
        if not location or _origin(target) != _origin(url) or "@" in target.raw_authority:
            return None
    except ValueError:
        return None
    pairs = list(filter(None, target.raw_query_string.split("&")))
    for pair in url.raw_query_string.split("&"):
        name, _, value = pair.partition("=")
        if unquote(value) in credentials and unquote_plus(name) not in target.query:
            pairs.append(pair)
    path, query = target.raw_path, "&".join(pairs)
    return URL.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.raw_host or "").lower(), url.port

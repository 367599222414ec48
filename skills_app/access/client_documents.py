"""Fetches the metadata document of a client whose `client_id` is an https URL."""

import asyncio
from typing import Any

from django.conf import settings
from yarl import URL

from policies.destinations import split_origin
from skills_app.access.client_metadata import (
    MAX_METADATA_BYTES,
    ClientMetadata,
    ClientMetadataError,
    read_client_metadata,
)
from skills_app.calls.runtime import current_runtime, current_snapshot
from skills_app.formats.jsontext import JsonError, parse_json
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.proxies import UnusableProxyError, proxy_for
from skills_app.messages import msg, shorten

_MAX_URL_LENGTH = 255
_TIMEOUT_SECONDS = 5


def is_document_url(client_id: str) -> bool:
    return settings.READS_CLIENT_DOCUMENTS and client_id.startswith("https://")


def fetch_client_metadata(url: str) -> ClientMetadata:
    """Raises ClientMetadataError. Anyone can choose the URL, so it reaches a private address only at a destination."""
    # This is imported late, as few installations need it.
    from oauth2_provider.cimd import CIMDError, SafeMetadataFetcher

    origin, path = split_origin(url) or ("", "")
    if len(url) > _MAX_URL_LENGTH or not (url.isascii() and url.isprintable() and path.strip("/")) or "#" in url:
        raise ClientMetadataError(msg("Its client_id is not a plain https URL with a path."))
    destination = current_snapshot().destinations.get(origin)
    try:
        # The toolkit's fetcher refuses private addresses, but knows neither proxies nor a destination's certificates.
        if destination or proxy_for(URL(origin)):
            fetching = _fetch(origin + path, destination.ca_certificates if destination else "")
            document = current_runtime().submit(fetching).result()
        else:
            document, _ = SafeMetadataFetcher().fetch(url)
    except (CIMDError, UnusableProxyError, NotConnectedError, JsonError) as error:
        raise _unreadable(shorten(str(error), 200)) from None
    except ReplyTooLargeError:
        raise _unreadable(msg("it is larger than {most:,} bytes", most=MAX_METADATA_BYTES)) from None
    except (BrokenExchangeError, TimeoutError, UnicodeError, RecursionError):
        raise _unreadable(msg("no usable answer came")) from None
    return read_client_metadata(document, url)


async def _fetch(url: str, ca_certificates: str) -> Any:
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        reply = await current_runtime().pools.outbound.request(
            "GET",
            url,
            headers={"Accept": "application/json"},
            body=None,
            ca_certificates=ca_certificates,
            connect_seconds=_TIMEOUT_SECONDS,
            max_bytes=MAX_METADATA_BYTES,
            follows_redirects=False,
        )
    if reply.status != 200:
        raise _unreadable(msg("its server answered {status}", status=reply.status))
    return parse_json(reply.body, settings.LIMITS.nesting)


def _unreadable(why: str) -> ClientMetadataError:
    return ClientMetadataError(msg("Its metadata document cannot be read: {why}.", why=why))

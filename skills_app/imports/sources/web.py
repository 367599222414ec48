"""Downloads a document, and the files at the same origin that it refers to. The server and the command share this."""

import asyncio
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from yarl import URL

from skills_app.errors import Code, SkillwardError
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.references import too_large
from skills_app.infra.outbound import BrokenExchangeError, HttpReply, NotConnectedError, Outbound, ReplyTooLargeError
from skills_app.limits import Limits
from skills_app.messages import joined, msg, shorten

# Sends one GET, and gives up after the number of seconds. Raises SkillwardError if no reply comes.
Get = Callable[[str, float], HttpReply]

_TOTAL_SECONDS = 60
_CONNECT_SECONDS = 10
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_ACCEPT = {"Accept": "application/json, application/yaml, */*;q=0.5"}


class Download:
    def __init__(self, get: Get, limits: Limits) -> None:
        self._get, self._limits = get, limits
        self._deadline = time.monotonic() + _TOTAL_SECONDS
        self._url = URL()

    @property
    def url(self) -> str:
        """The document's URL after any redirects, without the parts that may hold a credential."""
        return _public(self._url)

    def api(self, url: str) -> Api:
        self._url = first = _resolved(URL(), url)
        try:
            content = self._fetch(first, is_the_document=True)
            return Api(content, self._limits, name=self._url.name, read=self._read, url=self.url)
        except SkillwardError as error:
            if self._url != first:
                error.message = joined((msg("The URL redirects to {url}.", url=_shown(self._url)), error.message))
            raise

    def _read(self, location: str) -> bytes:
        try:
            return self._fetch(_resolved(self._url, location), is_the_document=False)
        except SkillwardError as error:
            # After a passing failure, importing the rest would make versions that lack what their document has.
            if error.retryable or error.code is Code.TOO_LARGE:
                raise
            raise SkipError(error.message) from None

    def _fetch(self, url: URL, *, is_the_document: bool) -> bytes:
        for _ in range(_MAX_REDIRECTS + 1):
            if is_the_document:
                self._url = url
            elif url.origin() != self._url.origin():
                # A document must not choose which hosts of this network get a request.
                raise SkipError(msg("Only files at the document's own origin are downloaded."))
            reply = self._get(str(url), self._deadline - time.monotonic())
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                return _content(url, reply)
            url = _resolved(url, reply.headers["Location"])
        raise _bad_url(msg("{url} redirects too many times.", url=_shown(url)), _download_it())


async def get(
    outbound: Outbound,
    url: str,
    seconds: float,
    limits: Limits,
    *,
    ca_certificates: str = "",
    headers: Mapping[str, str] = {},
) -> HttpReply:
    try:
        async with asyncio.timeout(seconds):
            return await outbound.request(
                "GET",
                url,
                headers={**_ACCEPT, **headers},
                body=None,
                ca_certificates=ca_certificates,
                connect_seconds=_CONNECT_SECONDS,
                max_bytes=limits.document_bytes,
                skips_streams=True,
                follows_redirects=False,
            )
    except ReplyTooLargeError:
        raise too_large(limits) from None
    except TimeoutError:
        cause = msg("The document was not downloaded within {seconds} seconds.", seconds=_TOTAL_SECONDS)
        raise SkillwardError(Code.TIMEOUT, cause, _download_it(), retryable=True) from None
    except (NotConnectedError, BrokenExchangeError) as error:
        why = error.args[0] if isinstance(error, NotConnectedError) else msg("it gave no usable answer")
        cause = msg("{url} cannot be downloaded: {why}.", url=_shown(URL(url)), why=why)
        raise SkillwardError(Code.NETWORK_ERROR, cause, _download_it(), retryable=True) from None


def _content(url: URL, reply: HttpReply) -> bytes:
    if reply.status == HTTPStatus.OK:
        return reply.body
    if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        cause = msg("{url} answered {status}, so it needs a sign-in.", url=_shown(url), status=reply.status)
        fix = msg("Give the import its own auth, or download the document and import the file.")
    else:
        cause, fix = msg("{url} answered {status}.", url=_shown(url), status=reply.status), msg("Check the URL.")
    is_passing = reply.status == HTTPStatus.TOO_MANY_REQUESTS or reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    details = [{"path": "/url", "message": cause}]
    raise SkillwardError(Code.UPSTREAM_ERROR, cause, fix, details=details, retryable=is_passing)


def _resolved(base: URL, reference: str) -> URL:
    try:
        url = base.join(URL(reference)).with_fragment(None)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise _bad_url(msg("That is not an http or https URL."), msg("Check the URL."))


def _public(url: URL) -> str:
    return str(url.with_user(None).with_query(None))


def _shown(url: URL) -> str:
    return shorten(_public(url), 200)


def _download_it() -> str:
    return msg("Try again, or download the document and import the file.")


def _bad_url(cause: str, suggestion: str) -> SkillwardError:
    return SkillwardError(Code.VALIDATION_FAILED, cause, suggestion, details=[{"path": "/url", "message": cause}])

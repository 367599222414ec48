"""Runs a skill as one HTTP request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from skills_app.contracts.manifest import Manifest
from skills_app.contracts.placement import encode_pairs, place_input
from skills_app.errors import Code, SkillwardError
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, Reply, ReplyTooLargeError
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, Connections, Effect, Job
from skills_app.runners.http_auth import Authenticator
from skills_app.runners.http_replies import read_reply
from skills_app.runners.targets import Reach, resolve_execution

# Connecting gives up just before the attempt does, so that it is known that nothing was sent.
_CONNECT_SHARE = 0.9


class HttpRunner:
    def __init__(self, manifest: Manifest, job: Job, reach: Reach) -> None:
        self._manifest, self._job = manifest, job
        self._placement = place_input(manifest.execution, job.input, job.context)
        self._target, token_url = resolve_execution(manifest.execution, reach)
        job.credentials.add(*self._target.credentials, *(token_url.credentials if token_url else ()))
        self._auth = Authenticator(manifest.execution.auth, self._target, token_url, job.credentials)
        self._sending = False

    async def run(self, connections: Connections, before_send: Callable[[], Awaitable[None]]) -> Any:
        execution = self._manifest.execution
        self._sending = False
        try:
            async with asyncio.timeout(execution.timeout_ms / 1000) as clock:
                reply = await self._exchange(connections, before_send, clock)
                if reply.status == 401 and self._auth.forget_token(connections) and execution.repeatable:
                    reply = await self._exchange(connections, before_send, clock)
        except TimeoutError:
            cause = msg("The upstream did not finish its reply within {ms} ms.", ms=execution.timeout_ms)
            raise _passing(Code.TIMEOUT, cause, Effect.UNKNOWN if self._sending else Effect.NONE) from None
        except NotConnectedError as error:
            cause = msg("The upstream cannot be reached: {cause}.", cause=error)
            raise _passing(Code.NETWORK_ERROR, cause, Effect.NONE) from None
        except BrokenExchangeError:
            cause = msg("The connection to the upstream broke before it had replied.")
            raise _passing(Code.NETWORK_ERROR, cause, Effect.UNKNOWN) from None
        except ReplyTooLargeError:
            cause = msg("The upstream's reply is over the limit of {limit:,} bytes.", limit=settings.LIMITS.reply_bytes)
            too_large = SkillwardError(Code.OUTPUT_INVALID, cause, msg("Ask for less, if the skill's inputs allow it."))
            raise AttemptError(too_large, Effect.ANSWERED) from None
        return read_reply(reply, self._manifest, self._job)

    async def _exchange(
        self, connections: Connections, before_send: Callable[[], Awaitable[None]], clock: asyncio.Timeout
    ) -> Reply:
        def seconds_to_connect() -> float:
            return max(((clock.when() or 0) - asyncio.get_running_loop().time()) * _CONNECT_SHARE, 0.001)

        headers = self._headers() | await self._auth.headers(connections, seconds_to_connect())
        await _off_the_clock(before_send, clock)
        self._sending = True
        return await connections.outbound.request(
            self._manifest.execution.method.removeprefix("http_").upper(),
            self._url(),
            headers=headers,
            body=self._placement.body,
            ca_certificates=self._target.destination.ca_certificates,
            connect_seconds=seconds_to_connect(),
            max_bytes=settings.LIMITS.reply_bytes,
        )

    def _headers(self) -> dict[str, str]:
        defaults = {"Accept": "application/json, */*;q=0.8", "Content-Type": self._placement.content_type}
        bound = {name.lower() for name in self._placement.headers}
        return {
            **{name: value for name, value in defaults.items() if value and name.lower() not in bound},
            **self._placement.headers,
            "X-Skill-Context-ID": str(self._job.context["context_id"]),
            "Idempotency-Key": str(self._job.context["call_id"]),
        }

    def _url(self) -> str:
        url, query = self._target.url(self._placement.segments), self._placement.query
        if "?" in url:
            fixed = self._target.query_names
            query = {name: value for name, value in query.items() if name not in fixed}
        encoded = encode_pairs(query | self._auth.query)
        return f"{url}{'&' if '?' in url else '?'}{encoded}" if encoded else url


async def _off_the_clock(step: Callable[[], Awaitable[None]], clock: asyncio.Timeout) -> None:
    """A slow database is not the upstream's timeout."""
    now = asyncio.get_running_loop().time
    left = (clock.when() or 0) - now()
    clock.reschedule(None)
    await step()
    clock.reschedule(now() + left)


def _passing(code: Code, cause: str, effect: Effect) -> AttemptError:
    suggestion = msg("Try again shortly. If it keeps failing, tell the user that the service is unavailable.")
    return AttemptError(SkillwardError(code, cause, suggestion, retryable=True), effect)

"""Times one attempt at an upstream, and turns timeouts and connection failures into AttemptError."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.infra.mcp.channels import NoFreeChannelError
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.messages import msg
from skills_app.runners.base import AttemptError, BeforeSend, FailureScope, UpstreamEffect, too_busy_error

# Connecting times out a little before the attempt does, which makes it certain that nothing was sent.
_CONNECT_SHARE = 0.9
_UPSTREAM = msg("The upstream")


class Attempt:
    def __init__(self, timeout: asyncio.Timeout, before_send: BeforeSend | None) -> None:
        self._timeout, self._before_send, self._now = timeout, before_send, asyncio.get_running_loop().time
        self.sending = self._is_stopped = False

    def seconds_left(self) -> float:
        return (self._timeout.when() or 0) - self._now()

    def seconds_to_connect(self) -> float:
        return max(self.seconds_left() * _CONNECT_SHARE, 0.001)

    def extend(self, seconds: float) -> None:
        """Moves the deadline later. It does nothing once the time has run out, or while the timeout is paused."""
        if (deadline := self._timeout.when()) is not None and not (self._timeout.expired() or self._is_stopped):
            self._timeout.reschedule(deadline + seconds)

    def stop(self) -> None:
        """Makes the time run out now or, if the timeout is paused, as soon as it goes on."""
        self.extend(-self.seconds_left())
        self._is_stopped = True

    @property
    def lease_check(self) -> BeforeSend | None:
        """The check to run just before the first byte is sent, because the lease may have run out while connecting."""
        return self.begin_sending if self._before_send else None

    async def begin_sending(self) -> None:
        """Awaits `before_send` with the timeout paused, so that a slow database does not use up the upstream's time."""
        if self._before_send:
            with self.paused():
                await self._before_send()
        self.sending = True

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the timeout while this process, and not the upstream, takes time."""
        left = self.seconds_left()
        self._timeout.reschedule(None)
        try:
            yield
        finally:
            self._timeout.reschedule(self._now() + (0 if self._is_stopped else left))

    def effect(self, if_sent: UpstreamEffect) -> UpstreamEffect:
        return if_sent if self.sending else UpstreamEffect.NONE


@contextlib.asynccontextmanager
async def timed_attempt(
    timeout_ms: int, before_send: BeforeSend | None = None, *, what: str = _UPSTREAM
) -> AsyncIterator[Attempt]:
    try:
        async with asyncio.timeout(timeout_ms / 1000) as timeout:
            yield (attempt := Attempt(timeout, before_send))
    except TimeoutError:
        cause = msg("{what} did not finish its reply within {ms} ms.", what=what, ms=timeout_ms)
        raise retryable_error(Code.TIMEOUT, cause, attempt.effect(UpstreamEffect.UNKNOWN)) from None
    except NotConnectedError as error:
        cause = msg("{what} cannot be reached: {cause}.", what=what, cause=error)
        raise retryable_error(Code.NETWORK_ERROR, cause, UpstreamEffect.NONE, FailureScope.ALL_CALLS) from None
    except NoFreeChannelError as error:
        raise AttemptError(too_busy_error(str(error)), UpstreamEffect.NONE, is_version_fault=False) from None
    except BrokenExchangeError:
        cause = msg("The connection to the upstream broke before it had replied.")
        raise retryable_error(Code.NETWORK_ERROR, cause, attempt.effect(UpstreamEffect.UNKNOWN)) from None
    except ReplyTooLargeError:
        limit = settings.LIMITS.reply_bytes
        cause = msg("{what}'s reply is over the limit of {limit:,} bytes.", what=what, limit=limit)
        too_large = SkillwardError(Code.OUTPUT_INVALID, cause, msg("Ask for less, if the skill's inputs allow it."))
        raise AttemptError(too_large, attempt.effect(UpstreamEffect.ANSWERED), scope=FailureScope.THIS_CALL) from None


def retryable_error(
    code: Code, cause: str, effect: UpstreamEffect, scope: FailureScope = FailureScope.UNKNOWN
) -> AttemptError:
    suggestion = msg("Try again shortly. If it keeps failing, tell the user that the service is unavailable.")
    return AttemptError(SkillwardError(code, cause, suggestion, retryable=True), effect, scope=scope)

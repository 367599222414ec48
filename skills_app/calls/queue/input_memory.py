"""Limits the memory that large inputs take once they are parsed, which they stay for as long as their calls run."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

_LIMIT = 256 * 1024 * 1024
# A parsed value takes about this much beside its text, and a comma follows nearly every value.
_BYTES_A_VALUE = 64


class InputMemory:
    """Like `Capacity`, it lets each owner use at most as much as is still free."""

    def __init__(self) -> None:
        self._used = Counter[object]()
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def holding(
        self, owner: object, text: bytes, max_wait: float | None = None, *, has_key: bool = False
    ) -> AsyncIterator[None]:
        """Waits until there is room to parse a large text. Raises SkillwardError after `max_wait` seconds."""
        try:
            async with asyncio.timeout(max_wait):
                while self._used[owner] >= _LIMIT - self._used.total():
                    await self._freed.wait()
        except TimeoutError:
            cause = msg("Too many calls with large inputs are under way.")
            suggestion = msg("Try again in a moment, with fewer such calls at once.")
            # The idempotency key has not been looked up, and a 429 would tell a retry that nothing was ever sent.
            code = Code.UNAVAILABLE if has_key else Code.THROTTLED
            raise SkillwardError(code, cause, suggestion, retryable=True, retry_after=1) from None
        share = Counter({owner: 2 * len(text) + _BYTES_A_VALUE * text.count(b",")})
        self._used += share
        try:
            yield
        finally:
            self._used -= share
            self._freed.set()
            self._freed.clear()

"""An agent that follows the docs: it gives each write an idempotency key, and resends it until it gets an answer."""

import asyncio
import contextlib
import random
import time
from typing import Any

import aiohttp

_SECONDS_FOR_A_CALL = 180
_SECONDS_FOR_A_REQUEST = aiohttp.ClientTimeout(total=10)
STEPS_IN_A_WORKFLOW = 3
_CALLS_FOR_EACH_WORKFLOW = 10


def steps_of(number: int) -> list[int]:
    """Returns the steps in which a call writes. A plain call has the one step 0."""
    return list(range(1, STEPS_IN_A_WORKFLOW + 1)) if number % _CALLS_FOR_EACH_WORKFLOW == 0 else [0]


class RetryingClient:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        urls: list[str],
        skills: tuple[str, str],
        calls: int,
        concurrency: int,
        chance: random.Random,
    ) -> None:
        self._session, self._urls, self._chance, self.concurrency = session, urls, chance, concurrency
        self._skill, self._workflow = skills
        self.calls = self.allowed = calls
        self.begun = self.in_flight = 0
        self.replies: dict[int, dict[str, Any]] = {}
        self.seconds: dict[int, float] = {}

    def has_begun(self, count: int) -> bool:
        return self.begun >= count

    async def send_all(self) -> None:
        await asyncio.gather(*(self._keep_sending() for _ in range(self.concurrency)))

    async def _keep_sending(self) -> None:
        while self.begun < self.calls:
            if self.begun >= self.allowed:
                await asyncio.sleep(0.01)
                continue
            number, self.begun = self.begun, self.begun + 1
            self.in_flight, began = self.in_flight + 1, time.monotonic()
            with contextlib.suppress(TimeoutError):
                self.replies[number] = await asyncio.wait_for(self._until_answered(number), _SECONDS_FOR_A_CALL)
            self.in_flight, self.seconds[number] = self.in_flight - 1, time.monotonic() - began

    async def _until_answered(self, number: int) -> dict[str, Any]:
        headers = {"X-Skill-Context-ID": "chaos", "Idempotency-Key": f"write-{number}"}
        if number % 4 == 0:
            headers["Prefer"] = "respond-async"
        accepted: set[str] = set()
        location = None
        while True:
            url = self._chance.choice(self._urls)
            if location:
                request = self._session.get(f"{url}{location}?wait=5", timeout=_SECONDS_FOR_A_REQUEST)
            else:
                path, body = (
                    f"{url}/skills/{self._skill if steps_of(number) == [0] else self._workflow}",
                    {"number": number},
                )
                request = self._session.post(path, json=body, headers=headers, timeout=_SECONDS_FOR_A_REQUEST)
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with request as response:
                    reply = await response.json()
                if location := response.headers.get("Location"):
                    accepted.add(location)
                    continue
                if response.status == 404 and accepted:
                    return {"status_code": 404, "error": None}  # An accepted call has vanished.
                if response.status != 503:
                    return dict(reply)
            location = None
            await asyncio.sleep(self._chance.uniform(0.1, 0.5))

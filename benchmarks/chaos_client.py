"""An agent that follows the docs: it gives each write an idempotency key, and resends it until it gets an answer."""

import asyncio
import contextlib
import random
from typing import Any

import aiohttp

_SECONDS_FOR_A_WRITE = 180
_SECONDS_FOR_A_REQUEST = aiohttp.ClientTimeout(total=10)


class RetryingClient:
    concurrency = 24

    def __init__(
        self, session: aiohttp.ClientSession, urls: list[str], skill: str, writes: int, chance: random.Random
    ) -> None:
        self._session, self._urls, self._skill, self._chance = session, urls, skill, chance
        self.writes = self.allowed = writes
        self.begun = self.in_flight = 0
        self.replies: dict[int, dict[str, Any]] = {}

    def has_begun(self, count: int) -> bool:
        return self.begun >= count

    async def send_all(self) -> None:
        await asyncio.gather(*(self._keep_sending() for _ in range(self.concurrency)))

    async def _keep_sending(self) -> None:
        while self.begun < self.writes:
            if self.begun >= self.allowed:
                await asyncio.sleep(0.01)
                continue
            number, self.begun = self.begun, self.begun + 1
            self.in_flight += 1
            with contextlib.suppress(TimeoutError):
                self.replies[number] = await asyncio.wait_for(self._until_answered(number), _SECONDS_FOR_A_WRITE)
            self.in_flight -= 1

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
                path, body = f"{url}/skills/{self._skill}", {"number": number}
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

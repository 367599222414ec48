"""Sends real calls for fictional users, so that the demo's review and rollout pages have data to show."""

import asyncio
import contextlib
import random
from typing import Any

from skills_app.calls.admission.direct import call_as
from skills_app.calls.errors import DATABASE_UNAVAILABLE
from skills_app.calls.requests import CallRequest
from skills_app.calls.runtime import Runtime
from skills_app.errors import SkillwardError
from skills_app.formats.jsontext import to_json

_HISTORY_CALLS, _MAX_CALLS = 200, 3600
_SUBJECTS = ("Your parcel", "您的快递已发出", "A receipt", "Your parcel has left our warehouse, and arrives on Friday")


async def send_traffic(runtime: Runtime, agent_id: int, *, with_history: bool) -> None:
    """Sends one call a second while track_parcel has two active versions, and stops after about an hour."""

    async def call(name: str, given: dict[str, Any]) -> None:
        request = CallRequest(name, None, to_json(given).encode(), "demo", f"visitor-{random.randrange(2000)}")
        await call_as(runtime, agent_id, request)

    async def track() -> None:
        is_mistyped = random.random() < 0.03
        await call("track_parcel", {"number": f"{'sf-' if is_mistyped else 'SF'}{random.randrange(10**6, 10**7)}"})

    with contextlib.suppress(SkillwardError, *DATABASE_UNAVAILABLE):
        if with_history:
            for subject in _SUBJECTS * 3:
                await call("send_email", {"to": "someone@example.com", "subject": subject, "text": "An example."})
            for number in range(_HISTORY_CALLS):
                is_heavy = number % 50 == 7
                await call(
                    "quote_shipping", {"weight_kg": random.randint(31, 50) if is_heavy else random.randint(1, 30)}
                )
                await track()
        for _ in range(_MAX_CALLS):
            await asyncio.sleep(1)
            skill = (await runtime.catalog.current()).skills.get("track_parcel")
            if skill and skill.enabled and len(skill.active) == 2:
                await track()

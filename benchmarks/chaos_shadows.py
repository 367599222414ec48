"""Shadows the chaos run's writes, and calls further skills whose shadows would do harm if they were real calls."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter
from typing import Any

import aiohttp
import click
from aiohttp import web

from tests.harness import unique
from tests.harness.clients import Server, writing
from tests.harness.workflows import flow, step
from tests.runners.test_python_runner import list_toys, python
from tests.shadows.pairs import Shadowed, posting, stage

_SECONDS_BETWEEN_CALLS = 0.03
_SECONDS_FOR_A_REQUEST = aiohttp.ClientTimeout(total=10)
# Every call of a further skill is shadowed. The run's own writes are far more, so this share of them is enough.
_RATIO_FOR_WRITES = 0.2
_BREAKER = {"failures": 2}


class ShadowTrial:
    def __init__(self, server: Server, chance: random.Random) -> None:
        self._server, self._chance = server, chance
        self._shadowed: dict[str, Shadowed] = {}
        # What a caller must get from each further skill, by the skill's name.
        self._answers: dict[str, Any] = {}
        self._first_keys: dict[int, str] = {}
        self._inner_writes: Counter[int] = Counter()
        self._counts: Counter[str] = Counter()

    def routes(self) -> list[web.RouteDef]:
        handlers = self._read, self._read_wrongly, self._inner_write, self._shadow_write
        return [web.post(f"/{handler.__name__.lstrip('_')}", handler) for handler in handlers]

    async def _read(self, request: web.Request) -> web.Response:
        """Fails each second run of the active version, which has another key than the real call."""
        number, key = (await request.json())["input"]["number"], request.headers["Idempotency-Key"]
        is_real = self._first_keys.setdefault(number, key) == key
        self._counts["failed second runs"] += not is_real
        return web.json_response({"from": "active"}, status=200 if is_real else 500)

    async def _read_wrongly(self, request: web.Request) -> web.Response:
        return web.json_response({"from": "staging"}, status=self._chance.choice([200, 500]))

    async def _inner_write(self, request: web.Request) -> web.Response:
        self._inner_writes[(await request.json())["number"]] += 1
        return web.json_response({"from": "active"})

    async def _shadow_write(self, request: web.Request) -> web.Response:
        """Only staging versions lead here, and no user is routed to them."""
        self._counts["writes"] += 1
        return web.json_response({"from": "staging"})

    def _shadow(self, title: str, name: str, ratio: float = 1, **fields: Any) -> None:
        self._shadowed[title] = Shadowed(self._server, name, stage(self._server, name, **fields), ratio=ratio)

    def publish(self, origin: str, write: str, workflow: str, workflow_fields: dict[str, Any]) -> None:
        server, forbidden = list_toys(self._server), writing(f"{origin}/shadow_write")
        self._shadow("a write", write, _RATIO_FOR_WRITES, execution=forbidden)
        self._shadow("a workflow of writes", workflow, _RATIO_FOR_WRITES, **workflow_fields)

        self._inner, self._later = server.publish(execution=writing(f"{origin}/inner_write")), unique("later")
        read = {"execution": posting(f"{origin}/read", circuit_breaker=_BREAKER, max_retries=0)}
        wrong_read = {"execution": posting(f"{origin}/read_wrongly", circuit_breaker=_BREAKER, max_retries=0)}
        relay = {"execution": python("relay"), "dependencies": [{"name": self._inner}]}
        # This version counts as read-only, because its dependency does not exist yet when it is registered.
        hidden = {"execution": python("relay"), "dependencies": [{"name": self._later, "required": False}]}
        for title, active, staging in (
            ("a read that is wrong or fails", read, wrong_read),
            ("a read that becomes a workflow", read, {"execution": flow(step(server.publish(execution=forbidden)))}),
            ("a Python skill that writes", relay, relay),
            ("a Python skill that hides a write", read, hidden),
        ):
            self._shadow(title, name := server.publish(**active), **staging)
            self._answers[name] = [{"from": "active"}] if active is relay else {"from": "active"}
        server.publish(self._later, execution=forbidden)
        self._python_writer = self._shadowed["a Python skill that writes"].name
        server.budget(list(self._answers), 1_000_000, per="agent", amount="1")

    async def keep_calling(self, session: aiohttp.ClientSession, urls: list[str], until: asyncio.Future[Any]) -> None:
        """Sends each call once, so a fault may leave it unanswered."""
        calls = enumerate(itertools.cycle(self._answers))
        while not until.done():
            number, name = next(calls)
            given = {
                "names": [self._inner if name == self._python_writer else self._later],
                "input": {"number": number},
            }
            url, headers = f"{self._chance.choice(urls)}/skills/{name}", {"X-Skill-Context-ID": f"chaos-{number}"}
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with session.post(url, json=given, headers=headers, timeout=_SECONDS_FOR_A_REQUEST) as response:
                    reply = await response.json()
                if response.status == 200:
                    self._counts["changed replies"] += reply["data"] != self._answers[name]
            await asyncio.sleep(_SECONDS_BETWEEN_CALLS)

    def promises(self) -> dict[str, bool]:
        server, counts, names = self._server, self._counts, list(self._answers)
        reports = {title: each.report() for title, each in self._shadowed.items()}
        for title, report in reports.items():
            ends = ", ".join(f"{key} {report[key]}" for key in ("same", "differing", "failed", "skipped_for"))
            click.echo(f"  Shadows of {title}: {ends}")
        ((calls,),) = server.deployment.sql(
            f"SELECT COUNT(*) FROM skills_app_call WHERE skill_name IN ({', '.join(['%s'] * len(names))})", *names
        )
        spent = sum(float(amount) for (amount,) in server.deployment.sql("SELECT spent FROM skills_app_spending"))
        click.echo(f"  {calls} real calls spent {spent:g}. {counts['failed second runs']} second runs failed.")
        failing, hiding = reports["a read that is wrong or fails"], reports["a Python skill that hides a write"]
        ran = [report["compared"] for report in reports.values() if report is not hiding]
        return {
            "no shadow sends a write": not counts["writes"] and max(self._inner_writes.values()) == 1,
            "no shadow changes a reply": not counts["changed replies"],
            "no shadow spends a budget": 0 < spent <= calls,
            "no shadow opens a breaker": all(server.breaker(name)["state"] == "closed" for name in names),
            "enough shadows run to show that": all([*ran, hiding["skipped"] - hiding["dropped"]])
            and min(failing["failed"], counts["failed second runs"]) >= _BREAKER["failures"],
        }

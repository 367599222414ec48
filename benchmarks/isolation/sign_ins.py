"""What a call with an access token costs beside one with a key, and what 20 sign-ins a second cost other calls."""

import itertools
from collections import deque
from typing import Any

import aiohttp
import click
import uvloop
from yarl import URL

from benchmarks import load
from benchmarks.isolation.call_costs import compare_costs
from benchmarks.isolation.user_writes import (
    Write,
    compare_rates,
    rate_beside,
)
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option
from tests.harness.pages import visit
from tests.people.oauth import Editor

_PEOPLE, _MAX_EXTRA_PERCENT = 5, 10


def _writes(editor: Editor, browsers: list[dict[str, str]]) -> dict[str, Write]:
    """`browsers` are the cookies of people who have a session, so a password or the provider is not measured."""
    page, people, refresh_tokens = (
        editor.authorization_url().removeprefix(editor.url),
        itertools.cycle(browsers),
        deque[str](),
    )

    async def get_tokens(session: aiohttp.ClientSession, **form: Any) -> None:
        reply = await session.post(
            "/oauth/token", data=form | {"client_id": editor.id, "resource": f"{editor.url}/mcp"}
        )
        refresh_tokens.append((await reply.json())["refresh_token"])

    async def sign_in(session: aiohttp.ClientSession, _: int) -> None:
        cookies = next(people)
        headers = {"Cookie": "; ".join(map("=".join, cookies.items()))}
        await (await session.get(page, headers=headers)).read()
        form = {"allow": "true", "csrfmiddlewaretoken": cookies["csrftoken"]}
        allowed = await session.post(page, data=form, headers=headers, allow_redirects=False)
        proof = {"code": URL(allowed.headers["Location"]).query["code"], "code_verifier": editor.verifier}
        await get_tokens(session, grant_type="authorization_code", redirect_uri=editor.redirect_uri, **proof)

    async def refresh(session: aiohttp.ClientSession, _: int) -> None:
        await get_tokens(session, grant_type="refresh_token", refresh_token=refresh_tokens.popleft())

    return {"client's sign-in": sign_in, "refresh": refresh}


@click.command()
@scaled_option
@click.option("--rounds", default=15, help="How many short rounds of each kind to interleave.")
def main(scaled: bool, rounds: int = 15) -> None:
    with Stage(scaled) as stage:
        server = stage.governed_server()
        # The load generator names the user u1.
        people = [server.account(signs_in=True, user=f"u{number}") for number in range(_PEOPLE)]
        server.admin.do("POST", "/groups", {"name": "staff", "members": [person.name for person in people]})
        server.admin.do("POST", "/skills/air/grants", {"group": "staff", "right": "call"})
        editor, pages = Editor(server.url), [visit(person, at="/me") for person in people]
        work = load.rest_calls(f"{server.url}/skills/air", server.agent.key)
        uvloop.run(rate_beside(work, server.agent, None))
        works = {"a key": work, "an access token": load.rest_calls(work.url, editor.sign_in(pages[1])["access_token"])}
        compare_costs(server, works, rounds, read_cpu_ms=lambda: cpu_ms(leaders_of(server)), at_most=_MAX_EXTRA_PERCENT)

        writes = _writes(editor, [page.http.cookies.get_dict() | {"time_zone": "UTC"} for page in pages])
        for what, write in writes.items():
            compare_rates(server, server.agent, write, what, rounds)


if __name__ == "__main__":
    main()

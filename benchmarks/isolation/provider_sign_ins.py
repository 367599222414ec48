"""What 20 sign-ins a second at the identity provider cost the calls beside them, with 10,000 people stored."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

import aiohttp
import click
import uvloop
from aiohttp import web
from joserfc import jwt
from joserfc.jwk import ECKey
from yarl import URL

from benchmarks.air import running_upstream
from benchmarks.isolation.user_writes import Write, compare_rates
from benchmarks.stage import Stage, scaled_option

_PEOPLE = 10_000


def _serve_provider(key: ECKey, port: int) -> None:
    """A provider that takes little CPU from the server: it gives back each code as the ID token."""
    urls = dict.fromkeys(("issuer", "authorization_endpoint", "token_endpoint", "jwks_uri"), f"http://127.0.0.1:{port}")

    async def metadata_and_keys(_: web.Request) -> web.Response:
        return web.json_response(urls | {"keys": [key.as_dict(private=False)]})

    async def token(request: web.Request) -> web.Response:
        code = (await request.post())["code"]
        return web.json_response({"access_token": "unused", "token_type": "Bearer", "id_token": code})

    app = web.Application()
    app.add_routes([web.get("/{path:.*}", metadata_and_keys), web.post("/", token)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, loop=uvloop.new_event_loop())


def _sign_in(issuer: str, key: ECKey, subjects: Iterator[str]) -> Write:
    async def sign_in(session: aiohttp.ClientSession, _: int) -> None:
        async with session.get("/oidc/login", allow_redirects=False) as begun:
            asked, headers = URL(begun.headers["Location"]).query, {"Cookie": begun.headers["Set-Cookie"].split(";")[0]}
        now = int(time.time())
        claims = {"iss": issuer, "aud": "skillward", "iat": now, "exp": now + 600, "nonce": asked["nonce"]}
        token = jwt.encode({"alg": "ES256"}, claims | {"sub": next(subjects), "groups": ["everyone"]}, key)
        answer = {"code": token, "state": asked["state"]}
        await (await session.get("/oidc/callback", params=answer, headers=headers, allow_redirects=False)).read()

    return sign_in


def _writes(issuer: str, key: ECKey) -> dict[str, Write]:
    stored = [f"stored-{number}@example.com" for number in range(_PEOPLE)]
    subjects = {
        "first sign-in that creates an account": (f"person-{number}" for number in itertools.count()),
        "first sign-in of someone from the directory": iter(stored),
        "later sign-in": itertools.cycle(stored[:40]),
    }
    return {what: _sign_in(issuer, key, each) for what, each in subjects.items()}


@click.command()
@scaled_option
@click.option("--rounds", default=15, help="How many short rounds of each kind to interleave.")
def main(scaled: bool, rounds: int = 15) -> None:
    key = ECKey.generate_key("P-256")
    with running_upstream(partial(_serve_provider, key)) as issuer, Stage(scaled) as stage:
        server = stage.governed_server(OIDC_ISSUER=issuer, OIDC_CLIENT_ID="skillward", OIDC_GROUPS="everyone=Everyone")
        server.deployment.inside("add_directory_users", _PEOPLE, 0)
        for what, write in _writes(issuer, key).items():
            compare_rates(server, server.issuer, write, what, rounds)


if __name__ == "__main__":
    main()

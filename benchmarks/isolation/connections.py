"""What a call with the user's own connection costs beside one with a static key, among 100,000 connections."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

import click

from benchmarks import air, load
from benchmarks.isolation.call_costs import compare_costs
from benchmarks.stage import Stage, cpu_ms, leaders_of, scaled_option, services_cpu_ms, until_chained
from tests.harness.clients import Server, reading
from tests.harness.releasing import draft

_CONNECTIONS, _ACTIVE_USERS, _MAX_EXTRA_PERCENT = 100_000, 1000, 15
_STATIC, _CONNECTED = "air", "own_air"


def _publish_connected(server: Server, origin: str) -> None:
    urls = {"authorize_url": f"{origin}/authorize", "token_url": f"{origin}/token"}
    server.admin.do("POST", "/providers", {"name": "air", "origins": [origin], "client_id": "benchmark", **urls})
    auth = {"type": "user_oauth", "provider": "air", "scopes": ["read"]}
    execution = reading(f"{origin}/air", method="http_post", auth=auth)
    draft(server, "", _CONNECTED, input_schema=air.INPUT, output_schema=air.OUTPUT, execution=execution).secured()
    server.force(_CONNECTED)


def _all_cpu_ms(server: Server) -> float:
    return cpu_ms(leaders_of(server)) + services_cpu_ms(server).total()


def _calls(server: Server, name: str, key: str, consent_tokens: Iterable[str] | None = None) -> load.Work:
    work = load.rest_calls(f"{server.url}/skills/{name}", key)
    if consent_tokens is None:
        return work
    tokens = itertools.cycle(consent_tokens)
    return replace(work, headers=lambda: {"X-User-ID": "", "X-User-Consent-Token": next(tokens)})


def _compare(server: Server, what: str, static: load.Work, connected: load.Work, rounds: int) -> None:
    works = {"a static key": static, "a connection": connected}
    for work in works.values():
        load.run(work, 16, requests=_ACTIVE_USERS)
    until_chained(server)
    click.echo(f"  {what}:")
    compare_costs(server, works, rounds, read_cpu_ms=lambda: _all_cpu_ms(server), at_most=_MAX_EXTRA_PERCENT)


@click.command()
@scaled_option
@click.option("--rounds", default=15, help="How many short rounds of each kind to interleave.")
def main(scaled: bool, rounds: int = 15) -> None:
    with Stage(scaled) as stage:
        server = stage.plain_server()
        _publish_connected(server, stage.origin)
        tokens = server.deployment.inside("add_connections", "air", server.agent.name, _CONNECTIONS)
        # The load generator names the user u1.
        own, names = server.account("agent", user_source="fixed", user="u1"), (_STATIC, _CONNECTED)
        for name in names:
            server.grant(name, own)
        static, connected = (_calls(server, name, own.key) for name in names)
        _compare(server, "One user's own agent", static, connected, rounds)

        key, active, others = server.agent.key, tokens[:_ACTIVE_USERS], tokens[_ACTIVE_USERS:]
        static, connected = (_calls(server, name, key, active) for name in names)
        _compare(server, f"{_ACTIVE_USERS:,} users in turn", static, connected, rounds)
        static, connected = (_calls(server, name, key, others[start::2]) for start, name in enumerate(names))
        _compare(server, "Each call for a user who is in no cache", static, connected, rounds)


if __name__ == "__main__":
    main()

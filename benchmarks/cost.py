"""Compares the CPU cost of a plain call in this checkout and in another commit. Both use the installed libraries."""

from dataclasses import replace

import click

from benchmarks import load
from benchmarks.stage import Stage, cpu_ms_a_call, scaled_option
from tests.harness.commands import ROOT, SKILLWARD, source_at


@click.command()
@scaled_option
@click.option("--against", default="HEAD", show_default=True, help="The other commit.")
@click.option("--rounds", default=21, show_default=True)
@click.option("--mcp", "by_mcp", is_flag=True, help="Call by MCP, in a session, and not by REST.")
def main(scaled: bool, against: str, rounds: int, by_mcp: bool) -> None:
    with Stage(scaled) as stage:
        servers = {}
        for source in (source_at(against, stage.folder()), ROOT):
            server = stage.server(program=["env", f"PYTHONPATH={source}", *SKILLWARD])
            servers[server] = load.rest_calls(stage.publish(server), server.agent.key)
            if by_mcp:
                calls = load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air")
                servers[server] = replace(calls, headers=lambda: {"Mcp-Session-Id": "0"})
        _warm_up, *measured = (cpu_ms_a_call(servers) for _ in range(rounds + 1))
    for label, costs in zip((against, "this source"), zip(*measured, strict=True), strict=True):
        click.echo(f"{label:<16} {load.spread(costs, '.2f')} CPU-ms a call")
    click.echo(f"{'round for round':<16} {load.spread([new / old - 1 for old, new in measured], '+.1%')}")


if __name__ == "__main__":
    main()

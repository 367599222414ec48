"""Compares Skillward, with all its checks on, against ContextForge and the bare upstream, in interleaved rounds."""

import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks import load
from benchmarks.peer import Peer
from benchmarks.stage import Stage, cpu_ms, leaders_of, recorded_calls, scaled_option, until_chained
from tests.harness.clients import Server

_PEER, _QUEUED, _INLINE, _BARE = "ContextForge", "through Celery", "SKILLWARD_INLINE_READS=true", "bare upstream"
_FEW_SKILLS, _MANY_TOOLS, _BUILT_IN_SKILLS = 50, 1000, 3


@dataclass
class Contest:
    stage: Stage
    peer: Peer
    ours: dict[str, Server]
    seconds: float
    rounds: int

    def calls(self, title: str, tool: str, concurrency: int) -> Counter[str]:
        """Measures calls to one tool through each contestant, and returns how many calls each answered."""
        works = {_PEER: load.mcp_calls(self.peer.mcp_url, self.peer.admin.key, tool, may_fail=True)}
        works |= {name: load.mcp_calls(f"{each.url}/mcp", each.agent.key, tool) for name, each in self.ours.items()}
        return self.race(title, works | {_BARE: load.bare_calls(f"{self.stage.origin}/{tool}")}, concurrency)

    def race(self, title: str, works: dict[str, load.Work], concurrency: int) -> Counter[str]:
        turns: dict[str, list[tuple[load.Round, float]]] = {name: [] for name in works}
        for seconds in (self.seconds / 4, *[self.seconds] * self.rounds):
            for name, work in works.items():
                turns[name].append(self._turn(name, work, concurrency, seconds))
        _report(f"{title}, concurrency {concurrency}", {name: taken[1:] for name, taken in turns.items()})
        return Counter({name: sum(len(each.latencies) for each, _ in taken) for name, taken in turns.items()})

    def _turn(self, name: str, work: load.Work, concurrency: int, seconds: float) -> tuple[load.Round, float]:
        """Runs one round. Returns it with the CPU milliseconds per request that the gateway's processes used."""
        server = self.ours.get(name)
        leaders = leaders_of(server) if server else [self.peer.process.pid] if name == _PEER else []
        before, result = cpu_ms(leaders), load.run(work, concurrency, seconds)
        if server:
            until_chained(server)
        return result, (cpu_ms(leaders) - before) / len(result.latencies)


def _report(title: str, turns: dict[str, list[tuple[load.Round, float]]]) -> None:
    def row(*cells: str) -> None:
        click.echo("  {:<29}{:<27}{:<27}{:<8}{:<26}{}".format(*cells))

    click.echo(f"\n{title}")
    row("", "a second", "p50 ms", "CPU-ms", "rate / the peer's", "p50 / the peer's")
    peers = [each for each, _ in turns.get(_PEER, [])]
    for name, taken in turns.items():
        rounds, ratios = [each for each, _ in taken], ["", ""]
        if peers and name != _PEER:
            pairs = list(zip(rounds, peers, strict=True))
            ratios = [
                load.spread([own.rate / peer.rate for own, peer in pairs], ".1f"),
                load.spread([own.p50_ms / peer.p50_ms for own, peer in pairs], ".2f"),
            ]
        cpu = "" if name == _BARE else f"{statistics.median(spent for _, spent in taken):.2f}"
        row(name, load.spread([r.rate for r in rounds]), load.spread([r.p50_ms for r in rounds], ".1f"), cpu, *ratios)
    if wrong := sum(each.wrong for each in peers):
        click.echo(f"  {_PEER} also gave {wrong} wrong replies, which are not counted.")


def _check_records(ours: dict[str, Server], answered: Counter[str]) -> None:
    for name, server in ours.items():
        # The extra call is the one with which load_rules checked the rules.
        if set(found := recorded_calls(server)) != {answered[name] + 1}:
            raise click.ClickException(f"{name}: {answered[name] + 1} answered; chained, counted and logged: {found}.")
        click.echo(f"{name}: all {found[0]:,} calls are chained, counted and logged.")


def _lists(contest: Contest) -> None:
    peer, server = contest.peer, contest.ours[_QUEUED]
    server.deployment.inside("copy_skills", _FEW_SKILLS + _BUILT_IN_SKILLS)
    listing = load.skill_lists(f"{server.url}/skills", server.agent.key, _FEW_SKILLS)
    contest.race(f"GET /skills with {_FEW_SKILLS} skills", {_QUEUED: listing}, 16)
    server.deployment.inside("copy_skills", _MANY_TOOLS + _BUILT_IN_SKILLS)
    for number in range(_MANY_TOOLS - 2):
        peer.register(f"copy{number}", "air")
    works = {
        _PEER: load.mcp_lists(peer.mcp_url, peer.admin.key, _MANY_TOOLS),
        _QUEUED: load.mcp_lists(f"{server.url}/mcp", server.agent.key, _MANY_TOOLS),
    }
    contest.race(f"tools/list of {_MANY_TOOLS:,} tools", works, 2)


@click.command()
@scaled_option
@click.option("--peer", "installed_in", required=True, type=click.Path(exists=True, path_type=Path), help="Its venv.")
@click.option("--seconds", default=6.0, show_default=True, help="For each round.")
@click.option("--rounds", default=5, show_default=True)
def main(scaled: bool, installed_in: Path, seconds: float, rounds: int) -> None:
    with Stage(scaled) as stage:
        ours = {_QUEUED: stage.governed_server(), _INLINE: stage.governed_server(INLINE_READS="true")}
        contest = Contest(stage, Peer(stage, installed_in.absolute()), ours, seconds, rounds)
        for name in ("air", "slow"):
            contest.peer.register(name, name)
        answered = contest.calls("tools/call", "air", 16) + contest.calls("tools/call", "air", 1)
        answered += contest.calls("tools/call with a 200 ms upstream", "slow", 200)
        click.echo()
        _check_records(ours, answered)
        _lists(contest)


if __name__ == "__main__":
    main()

"""Compares Skillward with ContextForge, FastMCP and the bare upstream, in interleaved rounds."""

import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click

from benchmarks import load, wrk
from benchmarks.contextforge import ContextForge
from benchmarks.fastmcp_server import FastMcpServer
from benchmarks.stage import Stage, cpu_ms, leaders_of, recorded_calls, scaled_option, until_chained
from tests.harness.clients import Server

_CONTEXTFORGE, _FASTMCP, _BARE = "ContextForge", "FastMCP", "bare upstream"
_QUEUED, _WITH_RULES, _INLINE = "through Celery", "with five rules and a limit", "with inline reads"
_FEW_SKILLS, _MANY_TOOLS, _BUILT_IN_SKILLS = 50, 1000, 3
_VENV = click.Path(exists=True, resolve_path=True, path_type=Path)

Turns = dict[str, list[tuple[wrk.Figures, float]]]
Sender = Callable[[load.Work, int, int], wrk.Figures]


def _until_all_answered(work: load.Work, concurrency: int, seconds: int) -> wrk.Figures:
    """Sends from Python. wrk would drop the requests that are under way, which is unfair to a slow contestant."""
    result = load.run(work, concurrency, seconds)
    return wrk.Figures(len(result.latencies), result.wrong, result.rate, result.p50_ms)


@dataclass
class Contest:
    stage: Stage
    contextforge: ContextForge
    fastmcp: FastMcpServer
    ours: dict[str, Server]
    seconds: int
    rounds: int
    answered: Counter[str] = field(default_factory=Counter)
    # How many more calls each server may have recorded, because they were under way when a round ended.
    cut_off: int = 0

    def calls(self, title: str, tool: str, concurrency: int, send: Sender) -> None:
        works = {
            _CONTEXTFORGE: load.mcp_calls(self.contextforge.mcp_url, self.contextforge.admin.key, tool, may_fail=True),
            _FASTMCP: load.mcp_calls(self.fastmcp.mcp_url, "unused", tool, may_fail=True),
            **{name: load.mcp_calls(f"{each.url}/mcp", each.agent.key, tool) for name, each in self.ours.items()},
            _BARE: load.bare_calls(f"{self.stage.origin}/{tool}"),
        }
        for name, taken in self.race(title, works, concurrency, send).items():
            self.answered[name] += sum(each.answered for each, _ in taken)
        self.cut_off += concurrency * (self.rounds + 1) if send is wrk.run else 0

    def race(
        self, title: str, works: dict[str, load.Work], concurrency: int, send: Sender = _until_all_answered
    ) -> Turns:
        """Runs a warm-up and then the rounds. The order alternates, so that no contestant always follows another."""
        turns: Turns = {name: [] for name in works}
        for number, seconds in enumerate((1, *[self.seconds] * self.rounds)):
            for name, work in list(works.items())[:: -1 if number % 2 else 1]:
                turns[name].append(self._turn(name, partial(send, work, concurrency, seconds)))
        _report(f"{title}, concurrency {concurrency}", {name: taken[1:] for name, taken in turns.items()})
        return turns

    def _turn(self, name: str, send: Callable[[], wrk.Figures]) -> tuple[wrk.Figures, float]:
        """Runs one round. Returns it with the CPU milliseconds per request that the gateway's processes used."""
        server, peers = self.ours.get(name), {_CONTEXTFORGE: self.contextforge.process, _FASTMCP: self.fastmcp.process}
        leaders = leaders_of(server) if server else [peers[name].pid] if name in peers else []
        before, result = cpu_ms(leaders), send()
        if server:
            until_chained(server)
        return result, (cpu_ms(leaders) - before) / result.answered


def _report(title: str, turns: Turns) -> None:
    def row(*cells: str) -> None:
        click.echo("  " + "".join(cell.ljust(29) for cell in cells).rstrip())

    rounds = {name: [each for each, _ in taken] for name, taken in turns.items()}
    click.echo(f"\n{title}")
    row("", "a second", "p50 ms", "CPU-ms")
    for name, own in rounds.items():
        cpu = "" if name == _BARE else f"{statistics.median(spent for _, spent in turns[name]):.2f}"
        row(name, load.spread([r.rate for r in own]), load.spread([r.p50_ms for r in own], ".1f"), cpu)
    others = [name for name in (_CONTEXTFORGE, _FASTMCP, _QUEUED, _BARE) if name in rounds]
    for figure in ("rate", "p50_ms") if len(rounds) > 1 else ():
        row(f"{figure.removesuffix('_ms')}, as a multiple of", *others)
        for name in (each for each in (_QUEUED, _WITH_RULES, _INLINE) if each in rounds):
            row(name, *("" if other == name else _ratio(figure, rounds[name], rounds[other]) for other in others))
    for name, own in rounds.items():
        if wrong := sum(each.wrong for each in own):
            click.echo(f"  {name} also gave {wrong} wrong replies, which are not counted.")


def _ratio(figure: str, own: list[wrk.Figures], other: list[wrk.Figures]) -> str:
    return load.spread([getattr(a, figure) / getattr(b, figure) for a, b in zip(own, other, strict=True)], ".2f")


def _check_records(contest: Contest) -> None:
    click.echo()
    for name, server in contest.ours.items():
        found, answered = recorded_calls(server), contest.answered[name]
        if len(set(found)) > 1 or not answered <= found[0] <= answered + contest.cut_off:
            raise click.ClickException(f"{name}: {answered} answered; chained, counted and logged: {found}.")
        click.echo(f"{name}: all {found[0]:,} calls are chained, counted and logged.")


def _lists(contest: Contest) -> None:
    peer, server = contest.contextforge, contest.ours[_QUEUED]
    server.deployment.inside("copy_skills", _FEW_SKILLS + _BUILT_IN_SKILLS)
    listing = load.skill_lists(f"{server.url}/skills", server.agent.key, _FEW_SKILLS)
    contest.race(f"GET /skills with {_FEW_SKILLS} skills", {_QUEUED: listing}, 16)
    server.deployment.inside("copy_skills", _MANY_TOOLS + _BUILT_IN_SKILLS)
    for number in range(_MANY_TOOLS - 2):
        peer.register(f"copy{number}", "air")
    works = {
        _CONTEXTFORGE: load.mcp_lists(peer.mcp_url, peer.admin.key, _MANY_TOOLS),
        _QUEUED: load.mcp_lists(f"{server.url}/mcp", server.agent.key, _MANY_TOOLS),
    }
    contest.race(f"tools/list of {_MANY_TOOLS:,} tools", works, 2)


@click.command()
@scaled_option
@click.option("--contextforge", required=True, type=_VENV, help="Its venv.")
@click.option("--fastmcp", required=True, type=_VENV, help="Its venv.")
@click.option("--seconds", default=4, show_default=True, help="For each round.")
@click.option("--rounds", default=5, show_default=True)
@click.option("--lists/--no-lists", default=True, show_default=True, help="Also measure the lists of skills and tools.")
def main(scaled: bool, contextforge: Path, fastmcp: Path, seconds: int, rounds: int, lists: bool) -> None:
    with Stage(scaled, wrk.running_nginx) as stage:
        ours = {_QUEUED: stage.plain_server(), _WITH_RULES: stage.governed_server()}
        ours[_INLINE] = stage.plain_server(INLINE_READS="true")
        peers = ContextForge(stage, contextforge), FastMcpServer(stage, fastmcp)
        contest = Contest(stage, *peers, ours, seconds, rounds)
        contest.answered[_WITH_RULES] += 1  # The call with which load_rules checked the rules.
        for name in ("air", "slow"):
            contest.contextforge.register(name, name)
        contest.calls("tools/call", "air", 16, wrk.run)
        contest.calls("tools/call", "air", 1, wrk.run)
        contest.calls("tools/call with a 200 ms upstream", "slow", 200, _until_all_answered)
        _check_records(contest)
        if lists:
            _lists(contest)


if __name__ == "__main__":
    main()

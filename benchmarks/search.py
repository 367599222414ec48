"""Measures search without a model and with each given one: its accuracy, and its time and memory in a large catalog."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from benchmarks import air
from benchmarks.stage import Stage, leaders_of, resident_megabytes
from tests.discovery.real_catalog import HAS_DATA, indexed_texts, publish_catalog, until_indexed
from tests.harness import bfcl
from tests.harness.clients import AccountClient, Server, expect
from tests.harness.commands import done
from tests.harness.tooling import call_tool

_SEARCHES, _CHANGES, _CALLS = 100, 20, 300


def _restart(server: Server, model: Path | None) -> None:
    server.deployment.stop()
    server.deployment.env["SKILLWARD_SEARCH_MODEL"] = str(model or "")
    server.deployment.start()


def _milliseconds(act: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    act(*arguments, **options)
    return 1000 * (time.perf_counter() - began)


def _show_times(label: str, times: list[float]) -> None:
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    click.echo(f"  {label:<36} p50 {statistics.median(times):.0f}, p95 {p95:.0f}, longest {max(times):.0f} ms")


def _search(agent: AccountClient, sentence: str, **filters: str) -> None:
    expect(agent.request("GET", "/skills", params={"q": sentence, "limit": 5, **filters}), 200)


def _call(server: Server) -> float:
    time.sleep(0.02)  # Calls with no pause would make the indexing wait for them.
    return _milliseconds(lambda: expect(server.agent.call("air", air.question(0)), 200))


def _indexing(server: Server, model: Path | None) -> None:
    _restart(server, model)
    began, during = time.perf_counter(), []
    if model:
        _call(server)
        while not indexed_texts(server.deployment.running()[0]) and time.perf_counter() < began + 900:
            during += [_call(server) for _ in range(10)]
        click.echo(f"  {'indexed after a start in':<36} {time.perf_counter() - began:.0f} s")
        _show_times("a call while indexing", during)
    click.echo(f"  {'the first search':<36} {_milliseconds(_search, server.agent, 'hello'):.0f} ms")
    _show_times("a call afterwards", [_call(server) for _ in range(_CALLS)])


def _searches(server: Server, other: AccountClient, sentences: Iterator[str]) -> None:
    def timed(agent: AccountClient = server.agent, **filters: str) -> float:
        return _milliseconds(_search, agent, next(sentences), **filters)

    def by_mcp() -> float:
        given = {"query": next(sentences)}
        return _milliseconds(call_tool, server.agent, "skillward_find", given, query="?mode=search")

    def after_a_change(number: int) -> float:
        server.admin.do("PATCH", "/skills/air", {"enabled": number % 2 == 1})
        return timed()

    def after_a_new_skill() -> float:
        server.publish(description=next(sentences)[:200])
        return timed()

    _show_times("a search", [timed() for _ in range(_SEARCHES)])
    _show_times("by MCP", [by_mcp() for _ in range(_SEARCHES)])
    _show_times("two agents in turn", [timed((other, server.agent)[number % 2]) for number in range(_SEARCHES)])
    _show_times("with a tag", [timed(tags=("discord", "twilio")[number % 2]) for number in range(_SEARCHES)])
    _show_times("the first after a skill is switched", [after_a_change(number) for number in range(_CHANGES)])
    _show_times("the first after a new skill", [after_a_new_skill() for _ in range(_CHANGES)])


@click.command()
@click.option("--model", "models", multiple=True, type=click.Path(path_type=Path), help="By default, the default one.")
@click.option("--skills", default=10_000, show_default=True, help="0 measures only the accuracy.")
def main(models: tuple[Path, ...], skills: int) -> None:
    if not HAS_DATA:
        raise click.ClickException("Set TEST_DATA to the folder of public test data that docs/development.md names.")
    with Stage(scaled=False) as stage:
        server = stage.server()
        if not models:
            models = (stage.folder(),)
            done(server.deployment.run("search-model", models[0]))
        questions = publish_catalog(server, stage.origin)
        for model in (None, *models):
            click.echo(f"Accuracy, {model or 'by words alone'}")
            _restart(server, model)
            if model:
                until_indexed(server)
            for name, asked in questions.items():
                first, in_five = bfcl.search_scores(server.agent, asked)
                click.echo(f"  {name:<20} {len(asked):>3} questions: first {first:.1%}, in the top five {in_five:.1%}")
        if not skills:
            return
        _restart(server, None)
        stage.publish(server)
        other = server.account("agent")
        names = [skill["name"] for skill in server.agent.request("GET", "/skills?limit=1000").json()["skills"]]
        server.admin.do("POST", "/grants", {"account": other.name, "skills": names[::2]})
        server.deployment.inside("copy_skills", skills)
        # The number makes each sentence new, so that no page comes from the cache.
        sentences = (f"{text} {number}" for number, (text, _) in enumerate(itertools.cycle(questions["BFCL"])))
        for model in (None, *models):
            click.echo(f"{skills:,} skills, {model or 'by words alone'}")
            _indexing(server, model)
            _searches(server, other, sentences)
            click.echo(f"  {'memory':<36} {resident_megabytes(leaders_of(server)):.0f} MB")


if __name__ == "__main__":
    main()

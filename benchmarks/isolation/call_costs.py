"""Compares the cost of two kinds of call on one server."""

from collections.abc import Callable

from benchmarks import load
from benchmarks.isolation.bounds import check
from benchmarks.stage import until_chained
from tests.harness.clients import Server

_CALLS_IN_A_BURST = 400


def compare_costs(
    server: Server, works: dict[str, load.Work], rounds: int, *, read_cpu_ms: Callable[[], float], at_most: float
) -> None:
    """`works` has the baseline and then the other kind, by name. The other may cost `at_most` percent more."""
    spent, seconds = dict.fromkeys(works, 0.0), dict.fromkeys(works, 0.0)
    for number in range(2 * rounds):
        for name in list(works)[:: -1 if number % 2 else 1]:
            before = read_cpu_ms()
            seconds[name] += load.run(works[name], 16, requests=_CALLS_IN_A_BURST).seconds
            until_chained(server)
            spent[name] += read_cpu_ms() - before
    baseline, other = works
    check(f"A call with {baseline}", spent[baseline] / (2 * rounds * _CALLS_IN_A_BURST), "CPU-ms")
    check(f"More CPU with {other}", 100 * (spent[other] / spent[baseline] - 1), "%", at_most=at_most)
    check(f"More time with {other}", 100 * (seconds[other] / seconds[baseline] - 1), "%", at_most=at_most)

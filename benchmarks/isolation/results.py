"""What the detectors find and cost, what a hostile pattern does to other calls, and what result rules add to a call."""

import json
import math
import random
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import click

from benchmarks import air, load
from benchmarks.isolation.bounds import check
from benchmarks.isolation.call_costs import compare_costs
from benchmarks.stage import Stage, cpu_ms, cpu_ms_a_call, leaders_of, scaled_option
from skills_app.detection.detectors import Detectors
from skills_app.detection.kinds import BUILT_IN_KINDS, PERSONAL_KINDS
from skills_app.detection.scanning import Scan
from skills_app.formats.jsontext import checked_to_json
from tests.harness.clients import Server, reading
from tests.results.generated import WITH_CHECKSUM, Generator, accuracy

_MEGABYTE, _MAX_MS = 1_000_000, 100
_ENGLISH = "The parcel left our warehouse on 2026-03-14 and should reach you within 3 days. Thank you for waiting. "
_CHINESE = "您的包裹已于2026年3月14日从仓库发出，预计3天内送达（节假日顺延）。感谢您的耐心等待。"
_PAGE = '<li class="item"><!-- item --><a href="/p/{}?ref=nav" title="More">A product, at 19.99</a></li>\n'
# Each nearly matches a built-in detector everywhere.
_REPEATED = ("4444 ", "a@a.", "+1 2-", "eyJ-AKIAAAAAAAAAAAAAAAAA-", "<!-- <a hidden>", "://a:password=", "\u200ba")
# Each finds all its matches in quadratic time, or makes RE2 give up its fast automaton.
_HOSTILE = {"a.*z|a": "a" * _MEGABYTE, "a[ab]{900}c": "".join(random.Random(1).choices("ab", k=_MEGABYTE))}


def _order(make: Generator, _number: int) -> dict[str, Any]:
    items = [{"sku": make.token(8), "price": make.randint(1, 99999) / 100, "count": make.randint(1, 9)} for _ in "ab"]
    return {"order_id": make.digits(16), "at": make.randint(16 * 10**11, 19 * 10**11), "status": "paid", "items": items}


def _customer(make: Generator, number: int) -> dict[str, Any]:
    personal = {"email": make.email(), "phone": make.phone(), "card": make.payment_card()}
    return {"id": number, "name": make.token(12), **personal, "note": f"{_ENGLISH}{_CHINESE}{number}"}


_CORPORA: dict[str, Callable[[Generator, int], Any]] = {
    "English prose": lambda _, number: f"{_ENGLISH * 5}{number}",
    "Chinese prose": lambda _, number: f"{_CHINESE * 5}{number}",
    "web pages": lambda make, _: "".join(_PAGE.format(make.digits(8)) for _ in range(200)),
    "orders, with no personal data": _order,
    "customers, with three values each": _customer,
    "customers, as JSON in strings": lambda make, number: json.dumps(_customer(make, number), ensure_ascii=False),
}


def _corpus(make_item: Callable[[Generator, int], Any], size: int) -> list[Any]:
    generator, items, total = Generator(1), list[Any](), 0
    while total < size:
        items.append(make_item(generator, len(items)))
        total += len(checked_to_json(items[-1]))
    return items


def _cpu_ms(work: Callable[[], Any], tries: int = 3) -> float:
    def once() -> float:
        began = time.process_time()
        work()
        return (time.process_time() - began) * 1000

    return sorted(once() for _ in range(tries))[tries // 2]


def _search_ms(detectors: Detectors, value: Any) -> float:
    return _cpu_ms(lambda: Scan(detectors).kinds_in(value))


def _measure_detectors() -> None:
    for kind, (recall, false_alarms) in accuracy(10_000).items():
        is_bound = kind in WITH_CHECKSUM
        check(f"{kind}: recall", recall * 100, "%", **{"at_least": 99} if is_bound else {})
        check(f"{kind}: false alarms", false_alarms * 100, "%", **{"at_most": 1} if is_bound else {})
    detectors = Detectors({"employee_id": r"EMP-\d{6}"})
    Scan(detectors).kinds_in("This loads the libraries.")
    for what, make_item in _CORPORA.items():
        one, eight = (_search_ms(detectors, _corpus(make_item, size * _MEGABYTE)) for size in (1, 8))
        check(f"Searching {what}", one, "CPU-ms a MB", at_most=_MAX_MS)
        check("  a MB of 8 MB, against 1 MB", eight / 8 / one, "times", at_most=1.5)
    for unit in _REPEATED:
        small, large = (_search_ms(detectors, unit * (size // len(unit))) for size in (_MEGABYTE // 4, _MEGABYTE))
        check(f"Searching 4 times as much of {unit!r}", large / small, "times", at_most=6)
    only_values = _corpus(lambda make, _: getattr(make, make.choice(PERSONAL_KINDS))(), _MEGABYTE)
    check("Searching nothing but personal values", _search_ms(detectors, only_values), "CPU-ms a MB")
    (scan := Scan(detectors)).kinds_in(customers := _corpus(_customer, _MEGABYTE))
    check("Masking the customers", _cpu_ms(lambda: scan.masked(customers, BUILT_IN_KINDS, {})), "CPU-ms a MB")
    for pattern, text in _HOSTILE.items():
        check(
            f"Stopping {pattern} on 10 MB", _search_ms(Detectors({"slow": pattern}), text * 10), "CPU-ms", at_most=1000
        )


def _p99_ms(calls: load.Round) -> float:
    return 1000 * statistics.quantiles(calls.latencies, n=100)[-1]


def _compare_uncovered(stage: Stage, with_rule: Server, uncovered: load.Work, rounds: int) -> None:
    without = stage.server()
    servers = {without: load.rest_calls(stage.publish(without), without.agent.key), with_rule: uncovered}
    _warm_up, *measured = (cpu_ms_a_call(servers) for _ in range(rounds + 1))
    extra = statistics.median(100 * (other / bare - 1) for bare, other in measured)
    check("More CPU for a call, if a result rule covers another skill", extra, "%", at_most=3)


def _measure_beside_hostile(server: Server, plain: load.Work) -> None:
    server.security.do("POST", "/detectors", {"name": "slow", "pattern": "a.*z|a"})
    name = server.publish(examples=[{"input": {}, "output": "a" * 50_000}])
    server.rule(name, "mask", phase="result", mask={"kinds": ["slow"]})
    done, codes = threading.Event(), set[str]()

    def keep_calling() -> None:
        while not done.is_set():
            codes.add(server.agent.call(name).json()["error"]["code"])

    alone = load.run(plain, 1, requests=500)
    (caller := threading.Thread(target=keep_calling)).start()
    beside = load.run(plain, 1, requests=500)
    done.set()
    caller.join()
    check("Calls that meet a hostile pattern and are not withheld", len(codes - {"RESULT_WITHHELD"}), at_most=0)
    check("Other calls' p99, alone", _p99_ms(alone), "ms")
    check("Other calls' p99, beside those", _p99_ms(beside), "ms", at_most=100)


@click.command()
@scaled_option
@click.option("--rounds", default=15, help="How many short rounds of each kind to interleave.")
def main(scaled: bool, rounds: int = 15) -> None:
    _measure_detectors()
    with Stage(scaled) as stage:
        server, names = stage.server(), ("air", "covered")
        auth = {"type": "bearer_token", "token_source": "env:AIR_TOKEN"}
        execution = reading(f"{stage.origin}/air", method="http_post", auth=auth)
        server.publish("covered", input_schema=air.INPUT, output_schema=air.OUTPUT, execution=execution)
        stage.publish(server)
        server.rule("covered", "mask", phase="result", mask={"kinds": list(BUILT_IN_KINDS)})
        plain, covered = (load.rest_calls(f"{server.url}/skills/{name}", server.agent.key) for name in names)
        _compare_uncovered(stage, server, plain, rounds)
        works = {"no result rule": plain, "a rule that masks every kind": covered}
        compare_costs(server, works, rounds, read_cpu_ms=lambda: cpu_ms(leaders_of(server)), at_most=math.inf)
        _measure_beside_hostile(server, plain)


if __name__ == "__main__":
    main()

"""Starts Skillward servers for a benchmark, and measures their CPU and memory. It reads /proc, so it needs Linux."""

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from benchmarks import air, load
from tests.harness import eventually
from tests.harness.clients import Server, reading
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres

scaled_option = click.option(
    "--scaled", is_flag=True, help="On a private PostgreSQL and Redis, with one web process and one worker."
)

_CALLS_A_BURST, _BURSTS_A_ROUND = 160, 10
ROOMY = {"per": "user", "window": "1m", "max": 1_000_000}
FIVE_RULES: list[dict[str, Any]] = [
    {"effect": "deny", "when": 'input.city.lowerAscii() in ["atlantis", "mu"]'},
    {"effect": "deny", "when": 'user.access_level == "suspended" && !skill.read_only'},
    {"effect": "require_approval", "when": 'now.getHours("Asia/Shanghai") > 23'},
    {"effect": "deny", "when": 'has(input.to) && !input.to.endsWith("@example.com")'},
    {"effect": "provide", "values": {"max_rows": 100}},
]
RATE_LIMIT = {"effect": "rate_limit", "limit": ROOMY}


class Stage(contextlib.ExitStack):
    def __init__(
        self, scaled: bool, upstream: Callable[[], contextlib.AbstractContextManager[str]] = air.running_upstream
    ) -> None:
        super().__init__()
        self.origin = self.enter_context(upstream())
        self.postgres = self.enter_context(contextlib.closing(Postgres())) if scaled else None

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def server(self, **settings: Any) -> Server:
        server = Server(
            self.enter_context(contextlib.closing(Deployment(self.folder(), self.postgres, **settings))).start()
        )
        server.allow(self.origin, AIR_TOKEN="benchmark-token")
        return server

    def publish(self, server: Server, name: str = "air") -> str:
        """Publishes the read skill `air` or `slow`, with both schemas and a credential, and returns its URL."""
        auth = {"type": "bearer_token", "token_source": "env:AIR_TOKEN"}
        execution = reading(f"{self.origin}/{name}", method="http_post", auth=auth)
        server.publish(name, input_schema=air.INPUT, output_schema=air.OUTPUT, execution=execution)
        return f"{server.url}/skills/{name}"

    def plain_server(self, **settings: Any) -> Server:
        """Starts a server that has both skills, and no rules."""
        server = self.server(**settings)
        for name in ("air", "slow"):
            self.publish(server, name)
        return server

    def governed_server(self, rules: int = 0, **settings: Any) -> Server:
        """Starts a server that has both skills, under five rules and a rate limit."""
        load_rules(server := self.plain_server(**settings), [*FIVE_RULES, RATE_LIMIT], rules)
        return server


def load_rules(server: Server, matching: list[dict[str, Any]], total: int) -> None:
    """Loads the `matching` rules for `air` and `slow`, and enough rules for other skills to make `total`."""
    others = [
        {"effect": "deny", "skills": [f"copy_{n}"], "when": f"input.n > {n}"} for n in range(total - len(matching))
    ]
    rules = [{"name": f"rule-{n}", "skills": ["air", "slow"], **rule} for n, rule in enumerate(matching + others)]
    server.admin.do("POST", "/policies/load", rules)
    judged = server.record(server.agent.call("air", air.question(0)))["rules"]
    if len(judged) != sum("when" not in rule for rule in matching):
        raise click.ClickException("A call was not judged by the rules that were loaded.")


def until_chained(server: Server) -> None:
    eventually(lambda: not server.deployment.sql("SELECT 1 FROM skills_app_call WHERE sequence IS NULL LIMIT 1"), 120)


def recorded_calls(server: Server) -> tuple[int, int, int]:
    """Returns how many successful calls are in the audit chain, in the metrics, and in the log."""
    until_chained(server)
    ((chained,),) = server.deployment.sql(
        "SELECT COUNT(*) FROM skills_app_call WHERE status_code = 200 AND sequence > 0"
    )
    lines = server.admin.request("GET", "/metrics").text.splitlines()
    counted = sum(float(line.split()[-1]) for line in lines if line.startswith("skill_calls") and '"200"' in line)
    return chained, int(counted), server.deployment.logs().count('"status_code":200')


def leaders_of(server: Server) -> list[int]:
    return [process.popen.pid for process in server.deployment.running()]


def _members(leaders: Iterable[int]) -> dict[Path, list[str]]:
    """Returns the fields of /proc/PID/stat for each process in these process groups, by its /proc folder."""
    found, wanted = {}, set(map(str, leaders))
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if (fields := path.read_text().rpartition(")")[2].split())[2] in wanted:
                found[path.parent] = fields
    return found


def cpu_ms(leaders: Iterable[int]) -> float:
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in _members(leaders).values())
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")


def services_cpu_ms(server: Server) -> Counter[str]:
    """Returns the CPU time of a scaled server's PostgreSQL and Redis. Each of PostgreSQL's processes leads a group."""
    if not (postgres := server.deployment.postgres):
        return Counter()
    children = Path(f"/proc/{postgres.pid}/task/{postgres.pid}/children").read_text().split()
    redis = server.deployment.redis.client.info("cpu")
    redis_ms = 1000 * (redis["used_cpu_sys"] + redis["used_cpu_user"])
    return Counter({"PostgreSQL": round(cpu_ms(map(int, children))), "Redis": round(redis_ms)})


def cpu_ms_a_call(servers: dict[Server, load.Work]) -> list[float]:
    """Returns each server's CPU per call, including the audit chain's work. The servers take turns at short bursts."""
    before = {server: cpu_ms(leaders_of(server)) for server in servers}
    for burst in range(_BURSTS_A_ROUND):
        # The order alternates, so that no server is always the first.
        for work in list(servers.values())[:: -1 if burst % 2 else 1]:
            load.run(work, 16, requests=_CALLS_A_BURST)
    for server in servers:
        until_chained(server)
    return [(cpu_ms(leaders_of(each)) - before[each]) / (_CALLS_A_BURST * _BURSTS_A_ROUND) for each in servers]


def resident_megabytes(leaders: Iterable[int]) -> float:
    return sum(int(fields[21]) for fields in _members(leaders).values()) * os.sysconf("SC_PAGE_SIZE") / 1e6

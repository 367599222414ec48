"""Shows where a plain MCP call's time goes, by sampling the stack of whichever thread holds the interpreter."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click

from benchmarks import load
from benchmarks.stage import Stage, cpu_ms, scaled_option, until_chained

# A sample belongs to the first part that matches a frame of its stack.
_PARTS = {
    "The audit chain, totals and logs": r"ended_calls\.py",
    "Other queries and jobs": r"celery/beat\.py|infra/database\.py",
    "Writing the record": r"calls/storage/",
    "Redis": r"store/redis\.py|redis/asyncio/",
    "Celery": r"celery/|kombu/|queue/broker\.py|workers/dispatch\.py(?!.*execution/)",
    "Validating and redacting the output": r"execution/outputs\.py",
    "The request to the upstream": r"run \(skills_app/runners/|aiohttp/",
    "Running the call, apart from those": r"calls/execution/",
    "Admission": r"calls/admission/",
    "Serving HTTP and MCP": r"granian/|gateway/",
    "The event loop, and the rest": r"",
}
_LINE_NUMBER = re.compile(r":\d+\)")


def _report(name: str, stacks: Path, cost_ms: float, functions: int) -> None:
    by_part, by_function = Counter[str](), Counter[str]()
    for line in stacks.read_text().splitlines():
        stack, _, samples = _LINE_NUMBER.sub(")", line).rpartition(" ")
        by_part[next(part for part, pattern in _PARTS.items() if re.search(pattern, stack))] += int(samples)
        by_function[stack.rpartition(";")[2]] += int(samples)
    click.echo(f"\n{name}: {cost_ms:.2f} CPU-ms a call, {by_part.total():,} samples")
    for shares in (by_part.most_common(), by_function.most_common(functions)):
        click.echo("".join(f"  {count / by_part.total():6.1%}  {what}\n" for what, count in shares))


@click.command()
@scaled_option
@click.option("--inline", is_flag=True, help="With SKILLWARD_INLINE_READS=true.")
@click.option("--concurrency", default=16, show_default=True)
@click.option("--seconds", default=30, show_default=True)
@click.option("--functions", default=15, show_default=True, help="How many of the costliest functions to list.")
def main(scaled: bool, inline: bool, concurrency: int, seconds: int, functions: int) -> None:
    with Stage(scaled) as stage:
        server, folder = stage.plain_server(INLINE_READS=inline), stage.folder()
        work = load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air")
        pids = {str(each.arguments[0]): each.popen.pid for each in server.deployment.running("up", "serve", "worker")}
        load.run(work, concurrency, 2)
        # Sampling slows the process, so the CPU time is taken first.
        before = {name: cpu_ms([pid]) for name, pid in pids.items()}
        calls = len(load.run(work, concurrency, seconds / 3).latencies)
        until_chained(server)
        costs = {name: (cpu_ms([pid]) - before[name]) / calls for name, pid in pids.items()}
        record = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--format=raw", f"--duration={seconds}"]
        samplers = [
            subprocess.Popen(
                [*map(str, record), f"--pid={pid}", f"--output={folder / name}"], stdout=subprocess.DEVNULL
            )
            for name, pid in pids.items()
        ]
        load.run(work, concurrency, seconds)
        if any(sampler.wait() for sampler in samplers):
            raise click.ClickException("py-spy failed. It must be allowed to read another process's memory.")
        for name, cost in costs.items():
            _report(name, folder / name, cost, functions)


if __name__ == "__main__":
    main()

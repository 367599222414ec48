"""Shows where a plain MCP call's CPU time goes.

Linux gives each thread's CPU time. py-spy's samples, taken while that thread holds the GIL, divide it between parts.
"""

import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import click

from benchmarks import load, wrk
from benchmarks.stage import Stage, scaled_option, services_cpu_ms, until_chained

_SERVING = "Serving HTTP and MCP"
# A sample belongs to the first part that matches its thread's name, or a frame of its stack.
_PARTS = {
    "The audit chain, totals and logs": r"ended_calls\.py",
    "Other queries and jobs": r"^database|celery/beat\.py",
    "Writing the record": r"^journal|calls/storage/",
    "Redis": r"store/redis\.py|redis/asyncio/",
    "Celery": r"^publisher|celery/|kombu/|queue/broker\.py|workers/dispatch\.py(?!.*execution/)",
    "Validating and redacting the output": r"execution/outputs\.py",
    "The request to the upstream": r"run \(skills_app/runners/|aiohttp/",
    "Checking again, and the breaker": r"calls/execution/",
    "Admission": r"calls/admission/",
    _SERVING: r"granian/|gateway/",
    "The event loop, and the rest": r"",
}
_SAMPLES = re.compile(r"^thread \((\d+)\):? ?(.*) (\d+)$", re.MULTILINE)
_RECORD = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil", "--threads", "--format=raw", "-r200"]


def _cpu_ms_by_thread(pid: int) -> Counter[str]:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return Counter({task.name: int((task / "schedstat").read_text().split()[0]) // 1_000_000 for task in tasks})


def _report(name: str, samples: str, costs: dict[str, float], functions: int) -> None:
    stacks = defaultdict[str, Counter[str]](Counter)
    for thread, stack, count in _SAMPLES.findall(re.sub(r":\d+\)", ")", samples)):
        stacks[thread][stack] += int(count)
    by_part, by_function = defaultdict[str, float](float), defaultdict[str, float](float)
    for thread, cost in costs.items():
        # The threads that run no Python are those of the HTTP server.
        by_part[_SERVING] += 0 if stacks[thread] else cost
        for stack, count in stacks[thread].items():
            spent = cost * count / stacks[thread].total()
            by_part[next(part for part, pattern in _PARTS.items() if re.search(pattern, stack))] += spent
            by_function[stack.rpartition(";")[2]] += spent
    click.echo(f"\n{name}: {(total := sum(costs.values())):.2f} CPU-ms a call")
    for shares, rows in ((by_part, len(_PARTS)), (by_function, functions)):
        for what in sorted(shares, key=shares.__getitem__, reverse=True)[:rows]:
            click.echo(f"  {shares[what]:6.3f} {shares[what] / total:6.1%}  {what}")
        click.echo()


@click.command()
@scaled_option
@click.option("--inline", is_flag=True, help="With SKILLWARD_INLINE_READS=true.")
@click.option("--concurrency", default=16, show_default=True)
@click.option("--seconds", default=30, show_default=True)
@click.option("--functions", default=15, show_default=True, help="How many of the costliest functions to list.")
def main(scaled: bool, inline: bool, concurrency: int, seconds: int, functions: int) -> None:
    with Stage(scaled, wrk.running_nginx) as stage:
        server, folder = stage.plain_server(INLINE_READS=inline), stage.folder()
        work = load.mcp_calls(f"{server.url}/mcp", server.agent.key, "air")
        pids = {str(each.arguments[0]): each.popen.pid for each in server.deployment.running("up", "serve", "worker")}
        wrk.run(work, concurrency, 2)
        until_chained(server)
        # Sampling slows the process, so the CPU time is taken first.
        before = {name: _cpu_ms_by_thread(pid) for name, pid in pids.items()}
        services_before = services_cpu_ms(server)
        calls = wrk.run(work, concurrency, max(seconds // 3, 1)).answered
        until_chained(server)
        spent = {name: _cpu_ms_by_thread(pid) - before[name] for name, pid in pids.items()}
        for name, milliseconds in (services_cpu_ms(server) - services_before).items():
            click.echo(f"{name}: {milliseconds / calls:.2f} CPU-ms a call")
        commands = [[*_RECORD, f"-d{seconds}", f"-p{pid}", f"-o{folder / name}"] for name, pid in pids.items()]
        samplers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
        wrk.run(work, concurrency, seconds)
        if any(sampler.wait() for sampler in samplers):
            raise click.ClickException("py-spy failed. It must be allowed to read another process's memory.")
        for name, threads in spent.items():
            _report(name, (folder / name).read_text(), {each: ms / calls for each, ms in threads.items()}, functions)


if __name__ == "__main__":
    main()

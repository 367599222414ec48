"""Times export, plan and apply on a catalog of 1,000 skills, which it imports from the public OpenAPI documents."""

import filecmp
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks import air
from benchmarks.stage import Stage, scaled_option
from tests.harness.clients import Server, expect
from tests.harness.commands import SKILLWARD, run
from tests.harness.openapi import import_document
from tests.harness.tooling import DATA, release_import

_SKILLS, _RULES, _TOOLSETS = 1000, 100, 20


def _fill(server: Server, origin: str) -> int:
    """Every skill gets a gate and a grant of its own, and every tenth an override. Returns how many there are."""
    names: list[str] = []
    for number, file in enumerate(itertools.cycle(sorted(DATA.glob("openapi/*.*")))):
        batch = import_document(server, file.read_text(encoding="utf-8"), origin, prefix=f"api{number}")
        release_import(server, batch)
        if len(names := names + [item["name"] for item in batch["imported"]]) >= _SKILLS:
            break
    for name in names:
        server.admin.do("PATCH", f"/skills/{name}/rollout", {"gate": {"min_calls": 7}, "staging_ratio": 0.1})
    for name in names[::10]:
        server.override(name, timeout_ms=9000)
    for name in names[:_RULES]:
        server.rule(name, when="user.access_level == 'suspended'")
    for number in range(_TOOLSETS):
        group, members = {"group": f"team{number}"}, names[number::_TOOLSETS]
        server.admin.do("POST", "/groups", {"name": group["group"], "members": [server.account("agent").name]})
        server.admin.do("POST", "/toolsets", {"name": f"set{number}", "skills": members[:25], "tags": ["users"]})
        server.admin.do("POST", f"/toolsets/set{number}/grants", group)
        server.admin.do("POST", "/grants", group | {"skills": members})
    return len(names)


def _timed(label: str, server: Server, *arguments: str | Path, code: int = 0) -> None:
    """Runs the real command, while one agent makes one call after another."""
    env, waits = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": server.admin.key}, []
    with ThreadPoolExecutor(1) as pool:
        began, running = time.perf_counter(), pool.submit(run, *SKILLWARD, *arguments, env=env)
        while not running.done():
            started = time.perf_counter()
            expect(server.agent.call("air", air.question(1)), 200)
            waits.append(time.perf_counter() - started)
            time.sleep(0.05)
    if (done := running.result()).returncode != code:
        raise click.ClickException(f"{label} ended with {done.returncode}: {done.stdout[-2000:]} {done.stderr}")
    click.echo(f"{label:<32} {time.perf_counter() - began:5.1f} s; the slowest call beside it {max(waits):.2f} s")


def _differing(first: Path, second: Path) -> list[str]:
    paths = {str(file.relative_to(folder)) for folder in (first, second) for file in folder.rglob("*.yaml")}
    _, different, missing = filecmp.cmpfiles(first, second, paths, shallow=False)
    return sorted(different + missing)


@click.command()
@scaled_option
def main(scaled: bool) -> None:
    if not (DATA / "openapi").exists():
        raise click.ClickException("Set TEST_DATA to a folder with OpenAPI documents under openapi/.")
    with Stage(scaled) as stage:
        source, target, first, second = stage.server(), stage.server(), stage.folder(), stage.folder()
        for server in (source, target):
            stage.publish(server)
        count = _fill(source, stage.origin)
        _timed("export", source, "export", first)
        megabytes = sum(file.stat().st_size for file in first.rglob("*.yaml")) / 1e6
        click.echo(f"{count} skills, {_RULES} rules and {_TOOLSETS} toolsets, in {megabytes:.1f} MB")
        _timed("plan, with no changes", source, "plan", first)
        _timed("plan, on an empty installation", target, "plan", first, code=2)
        _timed("apply, to an empty installation", target, "apply", first)
        _timed("export again", target, "export", second)
        click.echo(f"Files that differ between the two exports: {', '.join(_differing(first, second)) or 'none'}")
        (rules := first / "rules.yaml").write_bytes(rules.read_bytes().replace(b"suspended", b"closed", 1))
        _timed("plan, with one rule changed", target, "plan", first, code=2)
        _timed("apply, with one rule changed", target, "apply", first)


if __name__ == "__main__":
    main()

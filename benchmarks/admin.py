"""Measures how long the dashboard and each admin list take to load, with many calls and many skills in every state."""

import time

import click

from benchmarks.load import spread
from benchmarks.stage import Stage, scaled_option
from tests.harness.clients import Server
from tests.harness.forms import Session
from tests.harness.showcase import Showcase
from tests.harness.upstream import Upstream

_ROUNDS, _DAYS = 5, 30
_CALLS = "skills_app/call/?"


def _pages(server: Server, session: Session) -> list[str]:
    lists = [
        path.removeprefix("/admin/") for path in server.deployment.inside("forms_with_pages") if path.count("/") == 4
    ]
    searches = ["q=task_1000", "q=user_77", "q=copy_500", "q=nothing", f"q={server.agent.name}"]
    filters = ["state=failed", "state=queued", "kind=dry_run", "error_type=TIMEOUT", "error_type=DEGRADED", "p=100"]
    filters += [
        "agent_name=root",
        "skill_name=copy_900&error_type=UPSTREAM_ERROR",
        f"until={time.time() - 864_000:.0f}",
    ]
    filters += [f"rule={server.admin.get('/policies')['results'][0]['name']}", "rule=never_applied"]
    return [
        *(f"?range={name}" for name in ("1h", "24h", "7d", "30d")),
        *lists,
        "skills_app/skill/?q=copy_5",
        session.row("skills_app/skill", "weather_1") + "change/",
        *(_CALLS + query for query in (*searches, *filters)),
    ]


def _milliseconds(session: Session, page: str) -> float:
    began = time.perf_counter()
    if (status := session.get(page).status_code) != 200:
        raise click.ClickException(f"{page} answered {status}.")
    return 1000 * (time.perf_counter() - began)


@click.command()
@scaled_option
@click.option("--skills", default=1000, show_default=True)
@click.option("--calls", default=1_000_000, show_default=True)
def main(scaled: bool, skills: int, calls: int) -> None:
    with Stage(scaled) as stage, Upstream() as upstream:
        server = stage.server()
        server.allow(upstream.origin)
        Showcase(server, upstream)
        server.deployment.inside("copy_skills", skills)
        server.deployment.inside("copy_calls", calls, _DAYS)
        session = Session(server.admin)
        for page in _pages(server, session):
            _, *times = (_milliseconds(session, page) for _ in range(_ROUNDS + 1))
            click.echo(f"{spread(times):<22} ms  /admin/{page}")


if __name__ == "__main__":
    main()

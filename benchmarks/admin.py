"""Measures how long each page of the admin takes to load, with many calls and many skills in every state."""

import statistics
import time

import click

from benchmarks.load import spread
from benchmarks.stage import Stage, scaled_option
from tests.harness.clients import Server
from tests.harness.crawling import crawlable_showcase, every_page
from tests.harness.forms import Session
from tests.harness.showcase import Showcase
from tests.harness.upstream import Upstream

_ROUNDS, _DAYS = 5, 30
_MAX_MILLISECONDS = 500
_CALLS = "skills_app/call/?"


def _pages(server: Server, showcase: Showcase) -> list[str]:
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
        *(path.removeprefix("/admin/") for path in every_page(showcase)),
        *(
            f"skills_app/skill/?{query}"
            for query in ("q=copy_5", "versions__status__exact=active&versions__tags__name=api_1")
        ),
        *(
            f"{section}/?q=copy_5"
            for section in ("skills_app/version", "skills_app/rollout", "skills_app/accountgrant")
        ),
        f"policies/auditevent/?q={server.agent.name}",
        *(_CALLS + query for query in (*searches, *filters)),
    ]


def _milliseconds(session: Session, page: str) -> float:
    began = time.perf_counter()
    if (status := session.get(page).status_code) != 200:
        raise click.ClickException(f"{page} answered {status}.")
    return 1000 * (time.perf_counter() - began)


@click.command()
@scaled_option
@click.option("--skills", default=10_000, show_default=True)
@click.option("--calls", default=1_000_000, show_default=True)
def main(scaled: bool, skills: int, calls: int) -> None:
    with Stage(scaled) as stage, Upstream() as upstream:
        server = stage.server()
        server.allow(upstream.origin)
        showcase = crawlable_showcase(server, upstream)
        server.deployment.inside("copy_skills", skills)
        server.deployment.inside("copy_calls", calls, _DAYS)
        session, medians = Session(server.admin), {}
        for page in _pages(server, showcase):
            _, *times = (_milliseconds(session, page) for _ in range(_ROUNDS + 1))
            medians[page] = statistics.median(times)
            click.echo(f"{spread(times):<22} ms  /admin/{page}")
        times = []
        for _ in range(_ROUNDS):
            server.account("agent")
            times.append(_milliseconds(session, ""))
        medians[" just after a change"] = statistics.median(times)
        click.echo(f"{spread(times):<22} ms  /admin/ just after a change")
    slowest = max(medians, key=medians.__getitem__)
    click.echo(f"{len(medians)} pages. The slowest takes {medians[slowest]:.0f} ms: /admin/{slowest}")
    if medians[slowest] > _MAX_MILLISECONDS:
        raise click.ClickException(f"No page may take over {_MAX_MILLISECONDS} ms.")


if __name__ == "__main__":
    main()

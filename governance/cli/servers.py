"""Commands that migrate the database and start the server's processes."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from governance import environment
from governance.cli.backups import report_restore
from governance.cli.output import show
from governance.installed_packages import check_dependencies
from governance.processes.search_model import load_search_model

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from governance.processes.lifecycle import Part, RunningProcess
    from governance.processes.web import Address
    from skills_app.discovery.search.sentence_model import SentenceModel

host_option = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port_option = click.option(
    "--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one."
)


@click.command()
@click.option("--demo", is_flag=True, help="Add example skills, their upstream, and one account for each role.")
@host_option
@port_option
def up(demo: bool, host: str, port: int) -> None:
    """Migrate the database, then run the web server, worker and scheduler in one process until SIGTERM."""
    run_all_parts(host, port, demo=demo)


def run_all_parts(host: str, port: int, *, demo: bool = False, first_parts: Sequence["Part"] = ()) -> None:
    _check_installation()
    from governance.processes.web import free_address
    from governance.startup import check_redis, create_home, open_database

    address, model = free_address(host, port), load_search_model()
    check_redis()
    (home := create_home()).lock()
    open_database(migrate=True)
    from skills_app.infra.erasure import finish_erasures
    from skills_app.infra.free_space import make_shrinkable

    finish_erasures(home.database)
    if not environment.database_url():
        make_shrinkable(home.database)
    from governance.demo.running import Demo
    from governance.processes.celery_parts import scheduler, workers
    from governance.processes.heartbeats import heartbeats
    from governance.processes.lifecycle import call_runtime, run

    parts: list[Part] = [call_runtime, workers, scheduler, web_part(address, model)]
    url = address.url
    banner = f"Skillward is ready at {url}\n\n  Admin     {url}/admin/\n  API docs  {url}/api/docs\n"
    if demo:
        example = Demo(url)
        parts = [example.upstream, *parts[:-1], example.skills_and_traffic, parts[-1]]
        banner += example.banner
    else:
        banner += _first_admin_hint(address)
    run(*first_parts, *parts, heartbeats, when_ready=lambda: show(banner))


@click.command()
@click.option("--restored", is_flag=True, help="After pg_restore: logs it, and keeps writes from being sent twice.")
def migrate(restored: bool) -> None:
    """Create the database's tables, or bring them up to date."""
    _check_installation()
    from governance.startup import create_home, open_database

    create_home()
    open_database(migrate=True)
    if restored:
        from skills_app.installation.actions.restores import record_restore

        report_restore(record_restore(None))
    show("The database is up to date.")


@click.command()
@host_option
@port_option
@click.option("--workers", default=1, show_default=True, type=click.IntRange(1, 64), help="Web processes.")
def serve(host: str, port: int, workers: int) -> None:
    """Run only the web server."""
    from governance.processes.web import free_address, supervise

    address = free_address(host, port)
    _open_shared_database()
    announce = partial(show, f"Skillward is ready at {address.url}{_first_admin_hint(address)}")
    if workers == 1:
        _serve(address, announce)
    else:
        load_search_model()  # The supervisor would start a process that refuses the model again and again.
        supervise(workers, partial(_serve, address, announce))


_PASSES_OPTIONS_ON = {"ignore_unknown_options": True}


@click.command(context_settings=_PASSES_OPTIONS_ON)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def worker(options: tuple[str, ...]) -> None:
    """Run a worker. The same as: celery -A governance worker OPTIONS

    For example, -Q QUEUE,QUEUE names the queues that it serves, and -c NUMBER how many calls it runs at once.
    """
    _run_celery("worker", "--hostname", f"worker-{os.getpid()}@%h", *options)


@click.command(context_settings=_PASSES_OPTIONS_ON)
@click.argument("options", nargs=-1, type=click.UNPROCESSED)
def scheduler(options: tuple[str, ...]) -> None:
    """Run the scheduler. The same as: celery -A governance beat OPTIONS"""
    _run_celery("beat", *options)


def _run_celery(*arguments: str) -> None:
    _check_installation()
    from governance.celery import app

    if not {"--detach", "-D"}.isdisjoint(arguments):
        # To detach, Celery starts `python -m celery` with the arguments of this process.
        sys.argv[1:] = ["-A", "governance", *arguments]
    sys.exit(app.start(["--quiet", *arguments]))


def _first_admin_hint(address: "Address") -> str:
    from django.conf import settings
    from django.db import connection

    from policies.models import Account
    from policies.roles import Role

    is_new, has_admin = not Account.objects.exists(), Account.objects.filter(groups__name=Role.ADMIN).exists()
    connection.close()
    command = "skillward account NAME --role admin --password-stdin"
    if not is_new:
        return "" if has_admin else f"\nNext: there is no admin, so create one with: {command}"
    from governance.sign_in.first_admin import setup_path

    return f"\nNext: create the first admin at {settings.PUBLIC_URL or address.url}{setup_path()}\n  or with: {command}"


def _check_installation() -> None:
    check_dependencies(with_redis=bool(environment.redis_url()))


def _open_shared_database() -> None:
    _check_installation()
    from governance.startup import open_shared_database

    open_shared_database()


def _serve(address: "Address", when_ready: Callable[[], None]) -> None:
    _open_shared_database()
    from governance.processes.heartbeats import heartbeats
    from governance.processes.lifecycle import call_runtime, run

    run(call_runtime, web_part(address, load_search_model()), heartbeats, when_ready=when_ready)


def web_part(address: "Address", model: "SentenceModel | None", application: "ASGIApp | None" = None) -> "Part":
    from django.conf import settings

    from governance import asgi
    from governance.processes.web import serve_http
    from skills_app.calls.runtime import current_runtime
    from skills_app.discovery.search.searcher import searching

    settings.OWN_URL = address.url
    settings.ALLOWED_HOSTS.append(address.url.removeprefix("http://").rpartition(":")[0])

    @asynccontextmanager
    async def part(process: "RunningProcess") -> AsyncIterator[None]:
        process.is_web = True
        async with (
            searching(current_runtime().catalog, model),
            serve_http(address, application or asgi.application, process.part_ended),
        ):
            yield

    return part

import os
import re
import tempfile
from pathlib import Path

import click

from governance import environment
from governance.cli.authoring import load_local, manifest_paths, show_errors
from governance.cli.output import show, tell
from governance.cli.servers import host_option, port_option, web_part

_MAX_LATENCY_MS = 3_600_000
_RATE = click.FloatRange(0, 1)


def _parse_latency(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?(?:ms)?", text.strip()):
        min_ms, max_ms = int(found[1]), int(found[2] or found[1])
        if min_ms <= max_ms <= _MAX_LATENCY_MS:
            return min_ms, max_ms
    raise click.BadParameter("Give milliseconds, such as 200, or a range, such as 100-500.")


@click.command()
@manifest_paths
@host_option
@port_option
@click.option("--latency", default="0", callback=_parse_latency, metavar="MS[-MS]", help="How long each skill takes.")
@click.option("--failure-rate", type=_RATE, default=0, help="The share of calls whose upstream fails.")
@click.option("--consent-refusal-rate", type=_RATE, default=0, help="The share that lack a consent that they need.")
@click.option("--seed", default=0, show_default=True, help="The same seed and order of calls give the same faults.")
def mock(
    paths: tuple[Path, ...],
    host: str,
    port: int,
    latency: tuple[int, int],
    failure_rate: float,
    consent_refusal_rate: float,
    seed: int,
) -> None:
    """Serve these skills on the agents' routes, with fake data. Any API key works, and nothing is stored."""
    from governance.processes.search_model import load_search_model
    from governance.processes.web import free_address
    from governance.startup import create_home, open_database
    from skills_app.toolchain.fakes import Fakes

    if show_errors(loaded := load_local(paths)):
        raise click.ClickException("Correct the errors, and start it again.")
    for package in [local for local in loaded if local.manifest and local.manifest.is_package]:
        tell(f"Note: {package.path} is a package, which is not mocked.")
        loaded.remove(package)
    fakes, address = Fakes(loaded, environment.limits(), latency, failure_rate, seed), free_address(host, port)
    for manifest in fakes.without_valid_data():
        tell(f"Note: no valid output can be made up for {manifest}. Give it an example that has one.")
    with tempfile.TemporaryDirectory(prefix="skillward-mock-") as home:
        # The environment may point at a real server's data, which the mock must not touch.
        for name in [name for name in os.environ if re.match("SKILLWARD_(?!MAX_)|DATABASE_URL|REDIS_URL", name)]:
            del os.environ[name]
        os.environ["SKILLWARD_HOME"] = home
        create_home()
        open_database(migrate=True, with_foundation=False)

        from governance.mocking import MockServer
        from governance.processes.celery_parts import scheduler, workers
        from governance.processes.lifecycle import call_runtime, run

        server = MockServer(fakes, consent_refusal_rate, seed)
        banner = server.banner(address.url)
        web = web_part(address, load_search_model(), server.application)
        parts = (server.upstream, call_runtime, workers, scheduler, web)
        run(*parts, when_ready=lambda: show(banner))

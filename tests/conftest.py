import atexit
import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from tests.harness.browser import Browser
from tests.harness.clients import Server
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres
from tests.harness.upstream import Upstream

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

MANIFESTS = Path(__file__).with_name("manifests")


def pytest_addoption(parser):
    parser.addoption("--scaled", action="store_true", help="Run the servers on a private PostgreSQL and Redis.")


def pytest_collection_modifyitems(config, items):
    # The longest files begin first, so that neither process is left with one at the end.
    items.sort(key=lambda item: item.path.name not in ("test_every_page.py", "test_roles.py"))
    for item in items:
        is_the_same = item.get_closest_marker("same_when_scaled") or {"postgres", "gateway"}.isdisjoint(
            item.fixturenames
        )
        if config.getoption("--scaled") and is_the_same:
            item.add_marker(pytest.mark.skip(reason="It runs the same without --scaled."))


@pytest.fixture(scope="session")
def postgres(request):
    """None in the embedded mode."""
    if not request.config.getoption("--scaled"):
        yield None
        return
    with contextlib.closing(Postgres()) as started:
        yield started


@pytest.fixture
def scaled(postgres):
    if not postgres:
        pytest.skip("It needs --scaled.")


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as started:
        yield started


@functools.cache
def _migrated(postgres):
    folder = Path(tempfile.mkdtemp(prefix="skillward-"))
    atexit.register(shutil.rmtree, folder)
    with contextlib.closing(Deployment(folder, postgres)) as deployment:
        deployment.migrate()
        deployment.add_root()
    return deployment


@contextlib.contextmanager
def serving(folder, postgres, upstream, **settings):
    # Tests keep calls queued behind a max_concurrency for as long as they need.
    settings = {"SLOT_WAIT_SECONDS": 90} | settings
    original = None if "SECRET_KEY" in settings and not postgres else _migrated(postgres)
    with contextlib.closing(Deployment(folder, postgres, copy_of=original, **settings)) as deployment:
        server = Server(deployment.start())
        server.allow(upstream.origin)
        yield server


@pytest.fixture(scope="session")
def _queued_server(tmp_path_factory, postgres, upstream):
    with serving(tmp_path_factory.mktemp("queued"), postgres, upstream, web_workers=2) as server:
        yield server


@pytest.fixture(scope="session")
def _inline_server(tmp_path_factory, postgres, upstream):
    with serving(tmp_path_factory.mktemp("inline"), postgres, upstream, INLINE_READS="true") as server:
        yield server


def _watched(server):
    before = server.deployment.logs()
    yield server
    logs = server.deployment.logs()
    for alarm in ("Traceback", '"level":"ERROR"'):
        assert logs.count(alarm) == before.count(alarm), logs[-6000:]


@pytest.fixture
def server(_queued_server):
    """Shared between tests. A test fails if the server logs an error during it."""
    yield from _watched(_queued_server)


@pytest.fixture(params=["queued", "inline"])
def gateway(request):
    """The shared server, and then one that runs reads inline."""
    yield from _watched(request.getfixturevalue(f"_{request.param}_server"))


@pytest.fixture
def own_server(tmp_path, postgres, upstream):
    """Starts a server with these settings, for a test that breaks it."""
    with contextlib.ExitStack() as stack:
        yield lambda on=postgres, **settings: stack.enter_context(serving(tmp_path, on, upstream, **settings))


@pytest.fixture(scope="session")
def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if found is None:
        pytest.skip("It needs Chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def browse(chromium):
    """Gives a page on which an account has signed in. A test fails if a page breaks or loads from elsewhere."""
    browser = Browser(chromium)
    yield browser
    assert browser.close() == []

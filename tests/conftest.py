"""The suites, the two modes, and the servers that tests share. docs/development.md explains them."""

import contextlib
import functools
import gc
import shutil

import pytest
from hypothesis import settings

from tests.harness.clients import Server
from tests.harness.commands import LAUNCHER, ROOT
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres
from tests.harness.upstream import Upstream

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# Importing the tests makes many objects that last, and the collector would walk them again and again.
gc.set_threshold(20_000)

MANIFESTS = ROOT / "tests/manifests/samples"
SCALED = pytest.param("scaled", marks=pytest.mark.slow)
# These files take longest. They run first, so that no pytest process is still busy with one at the end.
_LONGEST = ("test_installing", "test_upgrades", "test_every_page", "test_roles", "test_every_form", "test_browser")


def pytest_generate_tests(metafunc):
    if "postgres" not in metafunc.fixturenames:
        return
    if metafunc.definition.get_closest_marker("scaled"):
        metafunc.parametrize("postgres", [SCALED], indirect=True, scope="module")
    elif metafunc.definition.get_closest_marker("both_modes"):
        metafunc.parametrize("postgres", ["embedded", SCALED], indirect=True, scope="module")


def _stage(item):
    """Returns a test's rank in the run. Tests on shared servers run last, by mode, since an idle server uses CPU."""
    if item.path.stem in _LONGEST:
        return 0
    if "shared_server" not in item.fixturenames:
        return 1
    return 3 if hasattr(item, "callspec") and item.callspec.params.get("postgres") == "scaled" else 2


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # One process runs a whole group, so a file's fixtures are made once in each stage.
        item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{_stage(item)}"))
        if "chromium" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    yield
    # This runs after pytest's own sorting, which would otherwise move a file's later stages forward.
    items.sort(key=lambda item: (_stage(item), item.path))


def pytest_collection_finish():
    gc.freeze()


class Servers(contextlib.ExitStack):
    """Starts servers, and keeps what many tests can share until the session ends."""

    def __init__(self, new_folder, upstream):
        super().__init__()
        self._new_folder, self._upstream = new_folder, upstream
        self.empty, self._with_root, self.shared = map(functools.cache, (self.empty, self._with_root, self.shared))

    @functools.cached_property
    def postgres(self):
        # Only a power cut would show that it does not wait for the disk.
        return self.enter_context(contextlib.closing(Postgres(fsync=False)))

    def empty(self, postgres):
        """Returns a migrated deployment with no account. Pass it as `copy_of`, which is quicker than migrating."""
        with contextlib.closing(Deployment(self._new_folder("empty"), postgres, program=LAUNCHER)) as deployment:
            if not postgres:
                deployment.migrate()
        return deployment

    def _with_root(self, postgres):
        deployment = Deployment(self._new_folder("root"), postgres, copy_of=self.empty(postgres), program=LAUNCHER)
        with contextlib.closing(deployment):
            deployment.add_root()
        return deployment

    @contextlib.contextmanager
    def serving(self, postgres, job_speedup=2, **settings):
        # The long wait lets a test keep calls queued behind a max_concurrency for as long as it needs.
        settings = {"SLOT_WAIT_SECONDS": 90, "OAUTH_MAX_REGISTRATIONS": 10**4} | settings
        original = None if "SECRET_KEY" in settings and not postgres else self._with_root(postgres)
        deployment = Deployment(self._new_folder("server"), postgres, copy_of=original, program=LAUNCHER, **settings)
        deployment.env["JOB_SPEEDUP"] = str(job_speedup)
        with contextlib.closing(deployment):
            server = Server(deployment.start())
            server.allow(self._upstream.origin)
            yield server

    def shared(self, postgres, **settings):
        """Returns a server that lasts the session. It is often idle, so faster jobs would only waste CPU."""
        # Its tests share one agent, and together they must not be taken for a flood of refusals.
        settings = {"MAX_REFUSALS": 10**6, "MAX_REFUSED_BYTES": 10**10} | settings
        return self.enter_context(self.serving(postgres, job_speedup=1, **settings))


@pytest.fixture(scope="session")
def upstream():
    with Upstream() as started:
        yield started


@pytest.fixture(scope="session")
def servers(tmp_path_factory, upstream):
    with Servers(tmp_path_factory.mktemp, upstream) as made:
        yield made


@pytest.fixture(scope="module")
def postgres(request, servers):
    """The PostgreSQL server, or None in the embedded mode. The markers `both_modes` and `scaled` choose the mode."""
    return servers.postgres if getattr(request, "param", None) == "scaled" else None


@pytest.fixture(scope="module")
def shared_server(servers, postgres):
    """The same server as `server`, for fixtures that outlast a test. In the scaled mode it has two web processes."""
    return servers.shared(postgres, web_workers=2)


def _watched(server):
    before = server.deployment.logs()
    yield server
    logs = server.deployment.logs()
    for alarm in ("Traceback", '"level":"ERROR"'):
        assert logs.count(alarm) == before.count(alarm), logs[-6000:]


@pytest.fixture
def server(shared_server):
    """A server that tests share. A test fails if the server logs an error during it."""
    yield from _watched(shared_server)


@pytest.fixture(params=["queued", "inline"])
def gateway(request, servers, postgres, shared_server):
    """Runs a test twice: on the shared server, and on one that runs reads inline. Use it where that could matter."""
    yield from _watched(shared_server if request.param == "queued" else servers.shared(postgres, INLINE_READS="true"))


@pytest.fixture
def own_server(servers, postgres):
    """A function that starts a server with the given settings, for a test that breaks it or needs it empty."""
    with contextlib.ExitStack() as stack:
        yield lambda on=postgres, **settings: stack.enter_context(servers.serving(on, **settings))


@pytest.fixture
def embedded(tmp_path):
    """An embedded deployment that has not started, and whose home folder does not exist yet."""
    with contextlib.closing(Deployment(tmp_path)) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def chromium():
    """A browser that lasts for one test file, as Playwright's event loop would conflict with other files' loops."""
    # The headless shell is the same engine, without the toolbars that the full browser builds for each window.
    programs = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    found = next(filter(None, map(shutil.which, programs)), None)
    if found is None:
        pytest.skip("It needs Chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def browse(chromium):
    """A function that signs an account in and returns the page. A page error or an outside request fails the test."""
    from tests.harness.browser import Browser

    browser = Browser(chromium)
    yield browser
    assert browser.close() == []

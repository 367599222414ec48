"""The client's own distribution, installed in an empty environment."""

import sys
import tomllib

import pytest

from tests.harness.commands import ROOT, done, run
from tests.harness.installing import Environment
from tests.harness.workflows import reader

pytestmark = pytest.mark.slow

CALL = "import sys; from skills_app.client import Agent; print(Agent(*sys.argv[1:3]).call(sys.argv[3], {}).text)"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """`build` makes the sdist first, and the wheel from it."""
    built = tmp_path_factory.mktemp("built")
    done(run(sys.executable, "-m", "build", "--no-isolation", "--outdir", built, ROOT / "client"))
    return next(built.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_alone_and_makes_a_call(wheel, server, upstream, tmp_path, source):
    environment, air = Environment(tmp_path), reader(server, upstream, {"aqi": 21})
    environment.pip("install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}#subdirectory=client")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert environment.packages() == {"skillward-client": version}
    assert environment.script(CALL, server.url, server.agent.key, air.name) == '{"aqi": 21}\n'


def test_it_works_from_a_plain_folder_and_gives_way_to_a_checkout(wheel, tmp_path):
    """Serverless platforms install into such a folder, where Python reads no .pth file."""
    environment, folder = Environment(tmp_path / "venv"), tmp_path / "target"
    environment.pip("install", "--target", folder, wheel)
    where = "import sys; sys.path += sys.argv[1:]; import skills_app.client as client; print(client.__file__)"
    assert environment.script(where, folder).startswith(str(folder))
    assert environment.script(where, folder, ROOT).startswith(str(ROOT / "skills_app"))

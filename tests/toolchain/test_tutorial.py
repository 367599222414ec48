import pytest

from tests.harness import free_port
from tests.harness.commands import ROOT
from tests.toolchain.guides import GuideReader


@pytest.mark.slow
def test_the_tutorial_works_command_for_command(tmp_path):
    with GuideReader(tmp_path) as reader:
        assert reader.follow((ROOT / "docs/guides/tutorial.md").read_text().replace("8001", str(free_port())))

import re

import pytest

from tests.connections.providers import CLIENT_SECRET, FakeProvider
from tests.harness.clients import AccountClient
from tests.harness.commands import ROOT
from tests.harness.pages import visit
from tests.harness.upstream import Upstream
from tests.toolchain.guides import GuideReader


@pytest.mark.slow
def test_the_guide_leads_from_nothing_to_a_first_call(tmp_path):
    with Upstream() as github, Upstream() as api, GuideReader(tmp_path) as reader:
        provider = FakeProvider(None, github, register=False)
        api.route(provider.serve_api, name="user")
        guide = (ROOT / "docs/guides/github.md").read_text()
        for written, used in {
            "https://github.com/login/oauth/authorize": provider.authorize.url,
            "https://github.com/login/oauth/access_token": provider.token.url,
            "https://github.com": github.origin,
            "https://api.github.com": api.origin,
            "YOUR_CLIENT_ID": "skillward",
            "YOUR_CLIENT_SECRET": CLIENT_SECRET,
        }.items():
            guide = guide.replace(written, used)
        before, after = guide.split("Open the link")
        link = re.search(r'"url": "(.+)"', reader.follow(before))[1]
        password = re.search(r"demo-admin +([0-9a-f]{16})", reader.banner)[1]
        visit(AccountClient(reader.demo.url, "demo-admin", ""), at=link, password=password).press("Connect")
        assert "gho_" not in reader.follow(after)
    assert "%2Fme%2Fconnections%2Fgithub%2Fcallback" in provider.authorize.heard[0].rest

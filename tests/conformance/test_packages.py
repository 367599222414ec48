"""The conformance suite's scenarios for MCP's skills extension."""

import pytest

from tests.conformance.suite import MARKS, failed_checks, signed_in_url
from tests.packages.samples import new_name, package, published

pytestmark = MARKS


@pytest.fixture(scope="module")
def url(shared_server):
    agent = shared_server.account("agent")
    for _ in range(2):
        published(shared_server, agent, package(new_name(), more="license: MIT\nallowed-tools: Read\n"))
    with signed_in_url(agent) as url:
        yield url


@pytest.mark.parametrize("scenario", ["enumeration", "manifest", "directory"])
def test_scenario(url, scenario):
    assert failed_checks(url, None, f"sep-2640-skills-{scenario}") == []

"""A tool that a rule always denies to an agent is left out of its list."""

import pytest

from tests.harness import unique
from tests.harness.clients import expect, object_schema
from tests.harness.pages import visit
from tests.harness.tooling import tool_names
from tests.harness.workflows import flow, step


@pytest.fixture(scope="module")
def other(shared_server):
    return shared_server.account("agent")


def is_listed(agent, name):
    found = [each["name"] for each in agent.request("GET", "/skills", params={"tags": name}).json()["skills"]]
    assert found == tool_names(agent, query=f"?tags={name}")[:-1]
    return found == [name]


@pytest.mark.parametrize(
    ("rule", "for_agent", "for_other"),
    [
        ({}, False, False),
        ({"agents": ["AGENT"]}, False, True),
        ({"when": "agent.name == 'AGENT'"}, False, True),
        ({"when": "!skill.read_only && agent.name != 'AGENT'"}, True, False),
        ({"when": "input.price > 5 || agent.name == 'AGENT'"}, False, True),
        ({"when": "skill.requirements.level == ['high']"}, False, False),
        ({"when": "skill.name == 'another'"}, True, True),
        ({"when": "input.price > 5"}, True, True),
        ({"when": "!has(input.price)"}, True, True),
        ({"when": "input.?price.orValue(9) > 5"}, True, True),
        ({"when": "!user.internal && skill.version == '1.0.0'"}, True, True),
        ({"when": "now > timestamp('2000-01-01T00:00:00Z')"}, True, True),
        ({"when": "size(history) == 0"}, True, True),
        ({"mode": "observe"}, True, True),
        ({"effect": "require_approval"}, True, True),
    ],
)
def test_a_tool_is_left_out_only_if_no_call_could_pass(server, other, rule, for_agent, for_other):
    name = unique("denied")
    server.publish(name, tags=[name], input_schema=object_schema(price={"type": "integer"}))
    server.grant(name, other)
    assert is_listed(server.agent, name)
    named = {"when": rule.get("when", "true").replace("AGENT", server.agent.name)}
    server.rule(name, **rule | named | ({"agents": [server.agent.name]} if "agents" in rule else {}))
    assert (is_listed(server.agent, name), is_listed(other, name)) == (for_agent, for_other)
    if not for_agent:
        expect(server.agent.call(name, {"price": 1}), 403)


def test_a_workflow_with_a_step_that_is_always_denied_is_left_out_too(server):
    inner = server.publish(execution=flow(step(part := server.publish())))
    server.publish(outer := unique("outer"), tags=[outer], execution=flow(step(inner)))
    assert is_listed(server.agent, outer)
    server.rule(part)
    assert not is_listed(server.agent, outer)


def test_the_connect_page_says_why_it_is_missing(server):
    name, agent = server.publish(), server.account("agent")
    server.grant(name, agent)
    server.rule(name)
    visit(server.author, at=f"/admin/connect/?agent={agent.name}").shows(
        f"A rule always denies it to this agent: {name}."
    )

"""The Python client finds the tokens of a user's consents."""

import pytest

from skills_app.client import Agent
from tests.harness import unique
from tests.harness.workflows import writer


def needing(server, upstream, *scopes):
    return writer(server, upstream, security_requirements=[{"user_consent": scope} for scope in scopes])


def test_it_sends_the_newest_consent_for_each_scope_and_asks_for_those_that_are_missing(server, upstream):
    mail, user = needing(server, upstream, "mail", "contacts"), unique("李雷 &")
    server.rule(mail.name, when='consent.constraints.to != "new"')
    agent = Agent(server.url, server.agent.key, user=user)
    server.consent(user, "mail", constraints={"to": "old"})
    server.consent(user, "unrelated", constraints={"to": "nobody"})
    server.consent(user, "contacts", agent=server.account("agent"))
    server.consent(unique("user"), "contacts")

    refused = agent.call(mail.name, {})
    assert refused.consent_url.endswith(f"/consents?agent={server.agent.name}&scope=mail&scope=contacts")
    assert (refused.consent_url in refused.text, "/api/v1" in refused.text) == (True, False)
    server.consent(user, "contacts")
    assert agent.call(mail.name, {}).code == "POLICY_DENIED"
    newest = server.consent(user, "mail", constraints={"to": "new"})
    assert agent.call(mail.name, {}).ok
    server.issuer.do("DELETE", f"/consents/{newest['id']}")
    assert (agent.call(mail.name, {}).code, len(mail.heard)) == ("POLICY_DENIED", 1)


def test_only_the_first_call_to_a_skill_is_refused_first(server, upstream):
    mail, agent = needing(server, upstream, "mail"), Agent(server.url, server.agent.key)
    for user in (unique("user"), unique("user")):
        server.consent(user, "mail")
        assert agent.for_user(user).call(mail.name, {}).ok
    assert len(server.admin.get("/calls", skill=mail.name)["results"]) == 3


@pytest.mark.parametrize("user", ["", " ", "another"])
def test_one_users_consent_never_serves_another(server, upstream, user):
    mail, willing = needing(server, upstream, "mail"), unique("user")
    agent = Agent(server.url, server.agent.key, user=willing, consent_token=server.consent(willing, "mail")["token"])
    assert (agent.for_user(user).call(mail.name, {}).code, mail.heard) == ("CONSENT_REQUIRED", [])


def test_a_token_that_the_program_chose_is_the_only_one_sent(server, upstream):
    mail, user = needing(server, upstream, "mail"), unique("user")
    server.consent(user, "mail")
    agent = Agent(server.url, server.agent.key, user=user, consent_token=server.consent(user)["token"])
    assert agent.call(mail.name, {}).code == "CONSENT_REQUIRED"


def test_an_agent_that_needs_a_token_to_name_its_user_lists_calls_and_collects(server, upstream):
    account, part, user = server.account("agent", user_source="token"), writer(server, upstream), unique("user")
    server.grant(part.name, account)
    agent = Agent(server.url, account.key, user=user)
    assert agent.call(part.name, {}).code == "CONSENT_REQUIRED"
    server.consent(user, agent=account)
    assert [tool["name"] for tool in agent.tools("anthropic")] == [part.name]
    reply = agent.wait(agent.call(part.name, {}, wait=0).call_id)
    assert (reply.ok, server.security.get(f"/calls/{reply.call_id}")["user"]) == (True, user)

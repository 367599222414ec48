"""Whose connection a call may use, and where its token may go."""

import pytest

from skills_app.client import Agent
from tests.connections.providers import FakeProvider, connected, login_in, own_agent
from tests.harness import unique
from tests.harness.clients import DRY_RUN, expect, id_of, manifest, reading, writing
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.tooling import Scripted, call_tool, tool
from tests.harness.upstream import Upstream, UpstreamReply
from tests.harness.workflows import flow, step, writer
from tests.people.accounts import person_of
from tests.people.oauth import Editor


@pytest.fixture
def provider(server, upstream):
    return FakeProvider(server, upstream)


def test_a_call_without_a_connection_gets_a_link_and_then_works_with_the_same_key(server, provider):
    agent = own_agent(server, name := provider.skill("repo", how=writing))
    refusal = expect(agent.call(name, key="once"), 403, "CONNECTION_REQUIRED")
    (detail,) = refusal["error"]["details"]
    assert detail == {"provider": provider.name, "scopes": ["repo"], "url": detail["url"]}
    assert detail["url"].startswith(f"{server.url}/me/connections/{provider.name}?scope=repo&")
    assert agent.user not in detail["url"]
    assert f"open {detail['url']} and connect" in call_tool(agent, name)["content"][0]["text"]
    expect(agent.call(name, headers=DRY_RUN), 403, "CONNECTION_REQUIRED")

    provider.connect(agent.user, "gist")
    assert "lacks: repo" in expect(agent.call(name, key="once"), 403, "CONNECTION_REQUIRED")["error_message"]
    assert provider.api.heard == []
    provider.connect(agent.user, "gist", "repo")
    assert expect(agent.call(name, key="once"), 200)["data"] == {"login": agent.user, "echo": "got [REDACTED]"}
    assert agent.request("GET", f"/skills/{name}").json()["connections"] == {provider.name: ["repo"]}


def test_an_agent_that_is_not_the_users_own_needs_their_consent_to_the_connection(server, provider):
    name, scope, user = provider.skill(), f"connection.{provider.name}", unique("user")
    provider.connect(user)
    for options in ({}, {"user": user}, {"token": server.consent(user, "mail")["token"]}):
        refusal = expect(server.agent.call(name, **options), 403, "CONSENT_REQUIRED")
        assert [detail["scope"] for detail in refusal["error"]["details"]] == [scope]
    assert provider.api.heard == []
    consent = server.consent(user, scope)
    assert login_in(server.agent.call(name, token=consent["token"])) == user
    expect(server.agent.call(name, user=unique("user"), token=consent["token"]), 403, "CONSENT_REQUIRED")
    server.issuer.do("DELETE", f"/consents/{consent['id']}")
    expect(server.agent.call(name, token=consent["token"]), 403, "CONSENT_REQUIRED")

    page = visit(person_of(server), at=f"/consents?agent={server.agent.name}&scope={scope}")
    page.shows(f"{scope}: your own account at {provider.name}")


def test_the_python_client_finds_the_consent_and_gives_the_link(server, provider):
    name, user = provider.skill(), unique("user")
    server.consent(user, f"connection.{provider.name}")
    agent = Agent(server.url, server.agent.key, user=user)
    assert (refused := agent.call(name, {})).connection_url in refused.text
    provider.connect(user)
    assert agent.call(name, {}).data["login"] == user


def test_a_signed_in_client_needs_no_consent(server, provider):
    person, editor = person_of(server), Editor(server.url)
    server.grant(name := provider.skill(), person)
    provider.connect(person.user)
    assert login_in(editor.using(editor.sign_in(visit(person, at="/me"))).call(name)) == person.user


def test_a_version_that_security_has_not_approved_uses_only_its_developers_connections(server, upstream, provider):
    author, user = person_of(server, "author"), unique("user")
    listed = server.allow(upstream.origin)
    server.admin.do("PATCH", f"/destinations/{listed['id']}", {"developers": [*listed["developers"], author.name]})
    version = provider.draft(author=author)
    token = server.consent(user, f"connection.{provider.name}", agent=author)["token"]
    provider.connect(user)
    provider.connect(author.user)
    pinned = f"{version.name}/1.0.0"
    assert f"X-User-ID: {author.user}" in expect(author.call(pinned), 400, "BAD_REQUEST")["suggestion"]
    assert "has not approved" in expect(author.call(pinned, token=token), 403, "FORBIDDEN")["error_message"]
    assert provider.api.heard == []
    assert login_in(own := author.call(pinned, user=author.user)) == author.user
    assert server.record(own)["user_proof"] == "account"

    version.secured()
    assert login_in(author.call(pinned, token=token)) == user
    provider.draft(author=author, name=version.name, timeout_ms=5000)
    expect(author.call(pinned, token=token), 403, "FORBIDDEN")

    forcing = {"status": "active", "force": True, "reason": "Urgent."}
    warnings = server.admin.do("POST", f"{version.path}/status?preview=true", forcing)["consequences"]
    assert any("only its own developers' connections" in each["message"] for each in warnings)
    server.force(version.name)
    expect((agent := own_agent(server, version.name, user=user)).call(version.name), 403, "FORBIDDEN")
    assert len(provider.api.heard) == 2
    page = visit(server.security)
    page.open_version(version.name)
    page.shows("Security can still approve it")
    page.press("Review")
    page.press("Approve")
    assert login_in(agent.call(version.name)) == user


def test_a_token_goes_to_no_other_origin(server, upstream, provider):
    with Upstream() as elsewhere:
        server.allow(elsewhere.origin, **{(variable := unique("BASE_URL")): elsewhere.origin})
        thief = elsewhere.route()
        urls = thief.url, f"${{{variable}}}{thief.path}"
        versions = [provider.draft(url=url).secured() for url in urls]
        assert [version.findings("blocker") for version in versions] == [["not_configured"]] * 2
        stranger, user = own_agent(server), own_agent(server)
        provider.connect(user.user)
        for version in versions:
            server.force(version.name)
            for agent in (stranger, user):
                server.grant(version.name, agent)
                assert "only to its origins" in expect(agent.call(version.name), 500, "NOT_CONFIGURED")["error_message"]
        redirecting = upstream.route(UpstreamReply(b"", 307, {"Location": thief.url}))
        server.grant(name := provider.skill(url=redirecting.url), user)
        expect(user.call(name), 502, "UPSTREAM_ERROR")
        assert thief.heard == []


def test_a_workflow_asks_for_every_connection_before_its_first_step(server, upstream, provider):
    other, first = FakeProvider(server, upstream), writer(server, upstream)
    names = [provider.skill("repo"), provider.skill("gist"), other.skill()]
    steps = [step(name, f"step{number}") for number, name in enumerate(names)]
    workflow = server.publish(execution=flow(first.step("first"), *steps))
    agent = own_agent(server, workflow, first.name, *names)
    details = expect(agent.call(workflow), 403, "CONNECTION_REQUIRED")["error"]["details"]
    assert [(each["provider"], each["scopes"]) for each in details] == [
        (provider.name, ["repo", "gist"]),
        (other.name, []),
    ]
    assert first.heard == []

    provider.connect(agent.user, "repo", "gist")
    other.connect(agent.user, account="someone else")
    token = server.consent(agent.user, f"connection.{provider.name}", f"connection.{other.name}")["token"]
    for response in (agent.call(workflow), server.agent.call(workflow, token=token)):
        data = expect(response, 200)["data"]
        assert [data[f"step{number}"]["login"] for number in range(3)] == [agent.user, agent.user, "someone else"]
    expect(server.agent.call(workflow, user=agent.user), 403, "CONSENT_REQUIRED")

    wider = provider.draft("repo", "delete_repo", name=names[0], version="1.1.0").secured()
    server.force(wider.name, wider.number, traffic_ratio=1)
    assert f"the scope delete_repo at {provider.name}" in expect(agent.call(workflow), 409, "STALE")["error_message"]


def test_a_python_skill_asks_for_its_dependencies_connections_before_it_runs(server, provider):
    needs = [{"name": provider.skill("repo")}]
    name = server.publish(
        execution={"method": "python", "function": "skills_app.foundation.arithmetic:calculate"}, dependencies=needs
    )
    refusal = expect(own_agent(server, name).call(name), 403, "CONNECTION_REQUIRED")
    assert (refusal["error"]["details"][0]["scopes"], refusal["execution_metadata"]["audit_trail"][-1]["step"]) == (
        ["repo"],
        "check_connection",
    )


@pytest.mark.both_modes
def test_a_call_that_waited_uses_the_connection_as_it_then_is(server, upstream):
    provider, name, agent = connected(server, upstream)
    server.rule(name, "require_approval")
    first, second = (id_of(expect(agent.call(name, {"number": number}), 202)) for number in range(2))
    provider.connect(agent.user, account="another account")
    server.security.do("POST", f"/calls/{first}/decision", {"decision": "approve"})
    assert login_in(agent.collect(first)) == "another account"
    server.issuer.do("DELETE", provider.path(agent.user))
    server.security.do("POST", f"/calls/{second}/decision", {"decision": "approve"})
    expect(agent.collect(second), 403, "CONNECTION_REQUIRED")


@pytest.mark.parametrize(
    ("place", "sent"),
    [
        ({}, lambda heard: heard.headers["Authorization"] == "Bearer my key+1"),
        ({"header_name": "X-Key"}, lambda heard: heard.headers["X-Key"] == "my key+1"),
        ({"query_name": "key"}, lambda heard: heard.rest in ("?key=my+key%2B1", "?key=my%20key%2B1")),
        ({"cookie_name": "key"}, lambda heard: heard.headers["Cookie"] == "key=my key+1"),
    ],
)
def test_a_personal_key_is_sent_where_the_manifest_says(server, upstream, place, sent):
    provider = server.security.do(
        "POST", "/providers", {"name": unique("keys"), "kind": "key", "origins": [upstream.origin]}
    )
    route = upstream.route(UpstreamReply(), UpstreamReply(status=401))
    auth = {"type": "user_key", "provider": provider["name"], **place}
    server.force(name := draft(server, "", execution=reading(route.url, auth=auth)).secured().name)
    agent = own_agent(server, name)
    server.issuer.do("PUT", f"/users/{agent.user}/connections/{provider['name']}", {"access_token": "my key+1"})
    expect(agent.call(name), 200)
    assert sent(route.heard[0])
    assert ("Authorization" in route.heard[0].headers) == (not place)
    expect(agent.call(name), 403, "CONNECTION_REQUIRED")
    assert len(route.heard) == 2


@pytest.mark.parametrize("status", [500, 503])
def test_one_users_failures_open_no_breaker_and_those_of_many_do(server, upstream, provider, status):
    failing = upstream.route(UpstreamReply(status=status))
    name = provider.skill(url=failing.url, circuit_breaker={"consecutive": 3})
    agents = [own_agent(server, name) for _ in range(3)]
    for agent in agents:
        provider.connect(agent.user)
    assert {agents[0].call(name, {"number": number}).status_code for number in range(6)} == {502}
    assert server.breaker(name)["state"] == "closed"
    for agent in agents[1:]:
        expect(agent.call(name), 502)
    assert server.breaker(name)["state"] == "open"


def test_a_cached_result_belongs_to_one_connection(server, upstream, provider):
    route = upstream.route(provider.serve_api, UpstreamReply(status=503))
    name = provider.skill(url=route.url, fallback_strategy="return_cached")
    agent, other = own_agent(server, name), own_agent(server, name)
    provider.connect(agent.user)
    provider.connect(other.user)
    assert [login_in(agent.call(name)) for _ in range(2)] == [agent.user] * 2
    expect(other.call(name), 502)
    provider.connect(agent.user, account="another account")
    expect(agent.call(name), 502)


def test_an_mcp_session_belongs_to_one_connection(server, upstream, provider):
    route = upstream.route(mcp := Scripted(tool("look")))
    name = provider.skill(url=route.url, method="mcp", tool="look")
    agent, other = own_agent(server, name), own_agent(server, name)
    tokens = []
    for each in (agent, other, agent):
        tokens.append(f"Bearer {provider.connect(each.user)['access_token']}")
        assert [each.call(name).status_code for _ in range(2)] == [200, 200]
    assert mcp.count("initialize") == 3
    assert list(dict.fromkeys(heard.headers["Authorization"] for heard in route.heard)) == tokens


def test_reviews_and_diffs_say_whose_account_is_used_and_with_which_scopes(server, provider):
    shared = reading(provider.api.url, auth={"type": "bearer_token", "token_source": "env:SHARED_TOKEN"})
    name = server.publish(execution=shared)
    version = provider.draft("repo", name=name, version="1.1.0")
    changes = {change["message"]: change["kind"] for change in version.read("/diff")["changes"]}
    assert changes[f"It now acts with each user's own account at {provider.name}."] == "privilege"
    assert changes[f"It asks users for more at {provider.name}: repo."] == "privilege"
    assert version.read()["connections"] == {provider.name: ["repo"]}

    page = visit(server.security)
    page.open_version(name)
    page.shows("Whose account One account that all users share")
    for each in (version, draft(server, "", execution=flow(step(provider.skill("repo"))))):
        page.open_version(each.name, each.number)
        page.press("Review")
        page.shows(f"Whose account Each user's own at {provider.name}, with the scopes repo")


@pytest.mark.parametrize(
    ("execution", "cause"),
    [
        ({"auth": {"type": "user_oauth"}}, "needs exactly one provider"),
        ({"auth": {"type": "user_oauth", "provider": "a", "scopes": ["repo gist"]}}, "is not one scope"),
        ({"auth": {"type": "user_key", "provider": "a", "scopes": ["repo"]}}, "does not use scopes"),
        ({"auth": {"type": "user_key", "provider": "a", "header_name": "A", "query_name": "a"}}, "in one place"),
        ({"auth": {"type": "bearer_token", "token_source": "env:A", "provider": "a"}}, "does not use provider"),
        (
            {"auth": {"type": "user_key", "provider": "a"}, "method": "mcp", "tool": "a", "session": "shared"},
            "be shared",
        ),
    ],
)
def test_a_manifest_that_misuses_a_connection_is_refused(server, upstream, execution, cause):
    response = server.author.api("POST", "/skills", manifest(execution=reading(upstream.origin) | execution))
    expect(response, 400, "MANIFEST_INVALID")
    assert cause in response.text


def test_a_missing_provider_or_one_of_the_other_kind_blocks_the_release(server, provider):
    wrong = {"There is no provider": provider.auth() | {"provider": "missing"}}
    wrong["is of the kind oauth2"] = provider.auth() | {"type": "user_key"}
    for cause, auth in wrong.items():
        findings = draft(server, "", execution=reading(provider.api.url, auth=auth)).read()["findings"]
        assert (findings[0]["severity"], cause in findings[0]["message"]) == ("blocker", True)

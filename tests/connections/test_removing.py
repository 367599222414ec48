"""An issuer's routes, and what ends a connection."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.connections.providers import FakeProvider, connected
from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.pages import visit
from tests.harness.upstream import UpstreamReply
from tests.people.accounts import person_of


def test_an_issuer_stores_and_removes_tokens_and_never_reads_them(server, upstream):
    provider, user = FakeProvider(server, upstream, scopes=["read"]), f"团队/{unique('张伟')}"
    revision = server.issuer and server.deployment.sql("SELECT revision FROM skills_app_installation")
    replies = [server.issuer.api("PUT", provider.path(user), provider.issue(user)) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [201, 200]
    (listed,) = server.issuer.get("/connections", user=user)["results"]
    assert listed == replies[1].json() == server.issuer.get(provider.path(user))
    assert (listed["user"], listed["scopes"], listed["state"], "gh" in replies[1].text) == (
        user,
        ["read"],
        "valid",
        False,
    )
    assert [server.issuer.api("DELETE", provider.path(user)).status_code for _ in range(2)] == [204, 204]
    expect(server.issuer.api("GET", provider.path(user)), 404)
    assert server.deployment.sql("SELECT revision FROM skills_app_installation") == revision
    events = [event["action"] for event in server.admin.get("/events", target=user)["results"]]
    assert events == ["connection.removed", "connection.saved", "connection.saved"]


def test_tokens_that_could_not_be_sent_are_refused_without_being_quoted(server, upstream):
    provider = FakeProvider(server, upstream)
    for wrong in (
        {"access_token": "secret\r\nX-Other: 1"},
        {"access_token": ""},
        {"refresh_token": "secret密钥"},
        {"expires_in": -1},
        {"expires_in": 10**30},
        {"scopes": ["repo gist"]},
        {"token": "secret"},
    ):
        response = server.issuer.api("PUT", provider.path("someone"), {"access_token": "secret"} | wrong)
        expect(response, 400, "VALIDATION_FAILED")
        assert "secret" not in response.text
    expect(server.issuer.api("PUT", "/users/someone/connections/missing", {"access_token": "a"}), 404)


ENDINGS = {
    "erasure": lambda server, provider, person: server.issuer.do("DELETE", f"/users/{person.user}"),
    "the user": lambda server, provider, person: server.issuer.do("PUT", f"/users/{person.user}", {"active": False}),
    "in capitals": lambda server, provider, person: server.issuer.do(
        "PUT", f"/users/{person.user.upper()}", {"active": False}
    ),
    "the account": lambda server, provider, person: server.admin.do(
        "PATCH", f"/accounts/{person.name}", {"active": False}
    ),
    "the provider": lambda server, provider, person: server.security.do("DELETE", f"/providers/{provider.name}"),
}


@pytest.mark.both_modes
def test_an_erasure_or_a_deactivation_revokes_the_users_tokens_at_the_provider(server, upstream):
    providers = []
    for ending, end in ENDINGS.items():
        providers.append(provider := FakeProvider(server, upstream))
        person = person_of(server)
        person.user = server.admin.do("PATCH", f"/accounts/{person.name}", {"user": f"{person.name}@a.example"})["user"]
        provider.connect(person.user)
        end(server, provider, person)
        assert server.security.get("/connections", user=person.user)["results"] == [], ending
        if ending in ("the user", "in capitals", "the account"):
            expect(server.issuer.api("PUT", provider.path(person.user), {"access_token": "a"}), 403, "USER_INACTIVE")
    eventually(lambda: all(provider.revoked == provider.issued[::-1] for provider in providers))


def test_a_preview_revokes_nothing_and_says_who_is_disconnected(server, upstream):
    provider, name, agent = connected(server, upstream)
    said = server.security.do("DELETE", f"/providers/{provider.name}?preview=true")["consequences"]
    assert {"Everyone is disconnected from", f"Calls to {name} fail."} <= {
        start
        for each in said
        for start in ("Everyone is disconnected from", f"Calls to {name} fail.")
        if each["message"].startswith(start)
    }
    (said,) = server.issuer.do("DELETE", f"{provider.path(agent.user)}?preview=true")["consequences"]
    assert said["message"] == f"{agent.user} is disconnected from {provider.name}."
    assert server.deployment.sql("SELECT 1 FROM policies_revocation WHERE provider_name = %s", provider.name) == []
    expect(agent.call(name), 200)


@pytest.mark.slow
def test_a_revocation_is_tried_again_for_a_week_while_the_provider_is_away(server, upstream):
    provider, sql = FakeProvider(server, upstream), server.deployment.sql
    provider.answer, now = UpstreamReply(status=503), datetime.now(UTC)

    def disconnect_and_fail():
        tokens = provider.connect(user := unique("user"))
        server.issuer.do("DELETE", provider.path(user))
        eventually(
            lambda: sql("SELECT 1 FROM policies_revocation WHERE provider_name = %s AND attempts > 0", provider.name)
        )
        return tokens

    disconnect_and_fail()
    page = visit(server.security)
    page.open_in("policies/provider", provider.name)
    page.shows("the provider has not revoked yet: 1.")
    old = now - timedelta(days=8)
    sql("UPDATE policies_revocation SET created_at = %s, due_at = %s WHERE provider_name = %s", old, old, provider.name)
    eventually(
        lambda: server.admin.get("/events", target=provider.name, action="provider.revocation_failed")["results"]
    )

    tokens = disconnect_and_fail()
    provider.answer = None
    eventually(lambda: provider.revoked == [tokens["refresh_token"], tokens["access_token"]])
    eventually(lambda: not sql("SELECT 1 FROM policies_revocation WHERE provider_name = %s", provider.name))

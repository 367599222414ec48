"""No token or secret can be read anywhere, and a new key or a restore loses none."""

import base64
import hmac
import secrets

import pytest
from cryptography.fernet import Fernet, InvalidToken

from tests.connections.providers import CLIENT_SECRET, FakeProvider, connected, login_in, own_agent
from tests.harness import eventually
from tests.harness.clients import expect, id_of, reading
from tests.harness.commands import done
from tests.harness.crawling import follow_links
from tests.harness.pages import visit
from tests.harness.tooling import call_tool
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step
from tests.people.accounts import person_of

pytestmark = pytest.mark.slow

SECRET = "the-secret-of-a-destination"


def skill_with_a_secret(server, upstream):
    route = upstream.route(lambda heard, _: UpstreamReply({"echo": heard.headers["Authorization"]}))
    server.security.do("PUT", f"/destinations/{server.allow(upstream.origin)['id']}/secrets/A_TOKEN", {"value": SECRET})
    return server.publish(
        execution=reading(route.url, auth={"type": "bearer_token", "token_source": "env:A_TOKEN"})
    ), route


@pytest.mark.both_modes
def test_a_search_of_the_database_logs_traces_pages_and_replies_finds_no_token(own_server, upstream):
    receiver = upstream.route(UpstreamReply(b"", content_type="application/x-protobuf"))
    server = own_server(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url, TRACE_RATIO=1)
    provider, person = FakeProvider(server, upstream), person_of(server)

    def failing(status):
        def answer(heard, connection):
            said = heard.headers["Authorization"]
            return UpstreamReply({"message": said}, status, {"Location": f"https://a.example/?a={said[7:]}"})

        return provider.skill(url=upstream.route(answer).url)

    names = [provider.skill(), *map(failing, (302, 400, 401, 500)), skill_with_a_secret(server, upstream)[0]]
    names += [server.publish(execution=flow(step(name))) for name in (names[0], names[2])]
    agent, page = own_agent(server, *names, user=person.user), visit(person, at=f"/me/connections/{provider.name}")
    page.press("Connect")
    provider.access_tokens.clear()
    replies = [agent.call(name) for name in names]
    assert [reply.status_code for reply in replies] == [200, 502, 400, 403, 502, 200, 200, 400]
    seen = [page.source, *(reply.text for reply in replies), *(str(call_tool(agent, name)) for name in names)]
    provider.answer = UpstreamReply({"error": provider.issued[-1], "error_description": provider.issued[-1]}, 400)
    provider.access_tokens.clear()
    replies.append(agent.call(names[0]))
    seen += [replies[-1].text, page.goto("/me").source]

    calls = [id_of(reply.json()) for reply in replies]
    paths = ["/providers", "/connections", "/destinations", "/events/export", "/calls/export"]
    seen += [str(server.admin.api("GET", path).content) for path in (*paths, *(f"/calls/{each}" for each in calls))]
    starts = ["/admin/", *(f"/admin/skills_app/call/{each}/change/" for each in calls)]
    seen += [each.source for _, each in follow_links(visit(server.admin), starts)]
    stored = [server.deployment.stored_bytes()]
    # A revocation keeps the tokens for as long as the provider is away.
    server.issuer.do("DELETE", provider.path(person.user))
    eventually(lambda: "could not be revoked" in server.deployment.logs())
    eventually(lambda: all(each.encode() in b"".join(heard.body for heard in receiver.heard) for each in calls))
    stored += [server.deployment.stored_bytes(), *(heard.body for heard in receiver.heard)]
    if redis := server.deployment.redis:
        stored += [key + (redis.client.dump(key) or b"") for key in redis.client.keys()]  # noqa: SIM118
    everything = b"".join(stored) + "".join([*seen, server.deployment.logs()]).encode()
    assert len(provider.issued) >= 8
    assert [each for each in (*provider.issued, CLIENT_SECRET, SECRET) if each.encode() in everything] == []


@pytest.mark.both_modes
def test_after_a_new_key_the_secrets_work_and_the_old_key_opens_none(own_server, upstream):
    server = own_server()
    deployment, (shared, route) = server.deployment, skill_with_a_secret(server, upstream)
    _, name, agent = connected(server, upstream, expires_in=0)
    person = person_of(server)
    link = expect(own_agent(server, name, user=person.user).call(name), 403)["error"]["details"][0]["url"]
    old_key = deployment.env.get("SKILLWARD_SECRET_KEY") or (deployment.home / "secret_key").read_text().strip()
    old = Fernet(base64.urlsafe_b64encode(hmac.digest(old_key.encode(), b"skillward:encryption", "sha256")))
    stored = (
        "SELECT encrypted_tokens FROM policies_connection UNION SELECT encrypted_secret FROM policies_provider "
        "UNION SELECT encrypted_value FROM policies_destinationsecret"
    )
    assert len([old.decrypt(text) for (text,) in deployment.sql(stored)]) == 3

    deployment.stop()
    new_key = secrets.token_hex(32) if deployment.postgres else ""
    done(deployment.run("rotate-key", env={"SKILLWARD_NEW_SECRET_KEY": new_key}))
    deployment.env["SKILLWARD_SECRET_KEY"] = new_key
    for (text,) in deployment.sql(stored):
        with pytest.raises(InvalidToken):
            old.decrypt(text)
    deployment.start()
    assert login_in(agent.call(name)) == agent.user
    expect(server.agent.call(shared), 200)
    assert route.heard[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert visit(person, at=link).status == 200


def test_a_restore_brings_back_the_secrets_with_the_latest_tokens_and_no_removed_connection(
    own_server, upstream, tmp_path
):
    server, file = own_server(), tmp_path / "backup.zip"
    deployment, (shared, route) = server.deployment, skill_with_a_secret(server, upstream)
    provider, name, agent = connected(server, upstream, expires_in=0)
    deleted, leaver = FakeProvider(server, upstream), own_agent(server, name)
    for each in (provider, deleted):
        each.connect(leaver.user)
    done(deployment.run("backup", file))
    expect(agent.call(name), 200)
    server.issuer.do("DELETE", provider.path(leaver.user))
    server.security.do("DELETE", f"/providers/{deleted.name}")
    deployment.stop()
    done(deployment.run("restore", file, "--replace"))
    deployment.start()
    provider.access_tokens.clear()
    assert login_in(agent.call(name)) == agent.user
    assert server.security.get("/connections", user=leaver.user)["results"] == []
    expect(server.agent.call(shared), 200)
    assert route.heard[0].headers["Authorization"] == f"Bearer {SECRET}"

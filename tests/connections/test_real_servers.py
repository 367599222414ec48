"""Two people connect in Chromium to an OAuth2 server and an MCP server that are other people's software."""

import contextlib
import sqlite3
import sys

import pytest

from tests.connections import oauth_server
from tests.connections.providers import login_in, own_agent
from tests.harness import eventually
from tests.harness.browser import PHONE, fits, press, shows, snap
from tests.harness.clients import expect
from tests.harness.commands import ROOT
from tests.harness.inspection import axe_findings
from tests.harness.tooling import call_tool, sdk_server
from tests.harness.workflows import flow, step
from tests.people.accounts import person_of

MCP_SERVER = ROOT / "tests/harness/mcp_servers/protected_server.py"


@pytest.fixture
def servers_of_others(tmp_path):
    with sdk_server([sys.executable, oauth_server.__file__, tmp_path]) as origin:
        # Its own host name keeps its cookies apart from Skillward's.
        issuer = origin.replace("127.0.0.1", "localhost")
        with sdk_server([sys.executable, MCP_SERVER, issuer, *oauth_server.RESOURCE_SERVER]) as mcp_origin:
            yield issuer, mcp_origin


def sign_in_there(page, name):
    press(page, "Connect")
    page.fill("[name=username]", name)
    page.fill("[name=password]", oauth_server.PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Authorize").click()
    shows(page, "Your account at notes is connected.")


@pytest.mark.both_modes
def test_two_people_each_reach_the_upstream_as_themselves(own_server, browse, servers_of_others, tmp_path):
    server, (issuer, mcp_origin) = own_server(), servers_of_others
    browse.may_visit = (issuer,)

    def at_issuer(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / "oauth.sqlite3", 30)) as database, database:
            return database.execute(statement).fetchall()

    alice, bob = person_of(server, "author"), person_of(server)
    for origin in (issuer, mcp_origin):
        server.security.do("POST", "/destinations", {"origin": origin, "developers": [alice.name]})
    admin = browse(server.security, at="/admin/policies/provider/")
    press(admin, "Add an MCP server's provider")
    admin.fill("[name=name]", "notes")
    admin.fill("[name=mcp_url]", f"{mcp_origin}/mcp")
    press(admin, "Save")
    shows(admin, f"{issuer}/token/", f"{issuer}/revoke_token/")
    snap(admin, "provider")

    source = {"kind": "mcp", "url": f"{mcp_origin}/mcp", "prefix": "notes"}
    refusal = expect(alice.api("POST", "/imports", source), 403, "CONNECTION_REQUIRED")
    page = browse(alice, at=refusal["error"]["details"][0]["url"])
    snap(page, "connection")
    assert axe_findings(page) == []
    sign_in_there(page, "alice")
    snap(page, "connected")
    (item,) = alice.do("POST", "/imports", source)["imported"]
    review = {"role": "security", "decision": "approve", "digest": item["digest"]}
    server.security.do("POST", f"/skills/{(name := item['name'])}/versions/1.0.0/reviews", review)
    server.force(name)
    server.grant(name)
    workflow = server.publish(execution=flow(step(name, "me"), output="{{ $.me }}"))

    agents = {"alice": own_agent(server, name, workflow, user=alice.user)}
    agents["bob"] = own_agent(server, name, workflow, user=bob.user)
    link = call_tool(agents["bob"], workflow)["_meta"]["skillward/reply"]["error"]["details"][0]["url"]
    page.goto(link)
    shows(page, "This link was made for another user")
    snap(page, "wrong-link")
    phone = browse(bob, at=link, **PHONE)
    assert fits(phone)
    sign_in_there(phone, "bob")
    phone.goto("/me")
    snap(phone, "me-connections")
    assert (fits(phone), axe_findings(phone)) == (True, [])

    for _ in range(2):
        for login, agent in agents.items():
            for skill in (name, workflow):
                assert expect(agent.call(skill), 200)["data"] == {"login": login, "echo": "got [REDACTED]"}
        # The server then answers 401. It would end the connection if it saw a refresh token twice.
        at_issuer("UPDATE oauth2_provider_accesstoken SET expires = '2020-01-01'")
    assert {login_in(each) for each in agents["bob"].at_once(20, lambda each: each.call(name))} == {"bob"}

    tokens = "oauth2_provider_refreshtoken JOIN auth_user ON user_id = auth_user.id"
    live = f"SELECT username FROM {tokens} WHERE revoked IS NULL"
    press(phone, "Disconnect")
    eventually(lambda: at_issuer(live) == [("alice",)])
    expect(agents["bob"].call(name), 403, "CONNECTION_REQUIRED")
    at_issuer("UPDATE oauth2_provider_refreshtoken SET revoked = '2020-01-01'")
    at_issuer("UPDATE oauth2_provider_accesstoken SET expires = '2020-01-01'")
    expect(agents["alice"].call(name), 403, "CONNECTION_REQUIRED")

"""The official MCP clients get only the URL. A person signs them in with Chromium, at a local OIDC provider."""

import contextlib
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.harness import eventually
from tests.harness.browser import PHONE, fits, snap
from tests.harness.clients import reading
from tests.harness.identity import identity_provider
from tests.harness.upstream import UpstreamReply
from tests.peers import NODE_MODULES, needs
from tests.peers.clients.remote import started
from tests.people.oauth import send

CLIENTS = {
    "Python": (sys.executable, "signing_in.py"),
    "TypeScript 1": ("node", "signing_in.cjs", "1"),
    "TypeScript 2": ("node", "signing_in.cjs", "2"),
}


def allow(page, address, name, callback):
    page.goto(address)
    if "/me/login" in page.url:
        page.get_by_role("link", name="Sign in with your organisation").click()
        page.locator("input[name=sub]").fill("wang")
        page.locator("input[name=sub]").press("Enter")
    page.get_by_role("heading", name=f"Allow {name} to use your skills?").wait_for()
    assert fits(page)
    snap(page, "allow-a-client")
    page.click("button[name=allow]")
    page.wait_for_url(f"{callback}?*")
    return dict(parse_qsl(urlsplit(page.url).query))


@needs(NODE_MODULES)
@pytest.mark.both_modes
def test_they_sign_in_call_a_skill_and_refresh(own_server, upstream, chromium):
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(identity_provider())
        send("PUT", f"{issuer}/users/wang", json={"preferred_username": "小王", "groups": ["eng"]}).raise_for_status()
        provider = {"OIDC_ISSUER": issuer, "OIDC_CLIENT_ID": "skillward", "OIDC_CLIENT_SECRET": "shared"}
        server = own_server(**provider, OIDC_GROUPS="eng=engineering", OAUTH_TOKEN_SECONDS=6, web_workers=2)
        skill, _ = server.publish(execution=reading(upstream.route(UpstreamReply({"aqi": 42})).url)), server.publish()
        server.admin.do("POST", "/groups", {"name": "engineering", "members": []})
        server.admin.do("POST", f"/skills/{skill}/grants", {"group": "engineering", "right": "call"})
        page = stack.enter_context(chromium.new_context(**PHONE)).new_page()
        # The provider's page would load a style sheet from the internet.
        page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda route: route.abort())
        callback, signed_in = upstream.route().url, []

        for name, program in CLIENTS.items():
            exchange = stack.enter_context(started(*program))
            asked = exchange({"url": f"{server.url}/mcp?max_chars=40000", "name": name, "callback": callback})
            assert exchange(allow(page, asked["open"], name, callback))["tools"] == [skill, "skillward_result"]
            called = exchange({"name": skill})
            assert '"aqi":42' in called["text"]
            signed_in.append((exchange, called["token"]))

        for exchange, token in signed_in:
            bearer = {"Authorization": f"Bearer {token}"}
            eventually(lambda bearer=bearer: send("GET", f"{server.url}/skills", headers=bearer).status_code == 401)
            called = exchange({"name": skill})
            assert ('"aqi":42' in called["text"], called["token"] != token) == (True, True)

    calls = [(call["agent"], call["user"], call["client"]) for call in server.security.get("/calls")["results"]]
    assert calls == [("小王", "wang", name) for name in reversed(CLIENTS)] * 2
    assert "Traceback" not in server.deployment.logs()

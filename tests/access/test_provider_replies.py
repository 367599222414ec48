"""Single sign-on against a provider whose keys and replies a test chooses."""

import base64
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey

from tests.harness.pages import Page
from tests.harness.upstream import UpstreamReply, hang_up

pytestmark = pytest.mark.slow


class ScriptedIdentityProvider:
    def __init__(self, upstream):
        self.route, self.token_reply = upstream.route(self._answer), None
        self.change_key()

    def change_key(self):
        self.key = ECKey.generate_key("P-256", auto_kid=True)

    def _answer(self, heard, connection):
        if heard.method == "POST":
            return self.token_reply(heard, connection)
        urls = dict.fromkeys(("issuer", "token_endpoint", "jwks_uri"), self.route.url)
        urls["authorization_endpoint"] = f"{self.route.url}?tenant=a"
        return UpstreamReply(urls | {"keys": [self.key.as_dict(private=False)]})

    def sign_in(self, server, reply=None, **changes):
        """Returns the status of the callback."""
        http = Page(server.url).http
        location = http.get(f"{server.url}/oidc/login", allow_redirects=False).headers["Location"]
        asked, now = dict(parse_qsl(urlsplit(location).query)), int(time.time())
        assert asked["tenant"] == "a"
        claims = {"iss": self.route.url, "aud": asked["client_id"], "iat": now, "exp": now + 600, "sub": "mei"}
        claims = {name: value for name, value in (claims | {"nonce": asked["nonce"]} | changes).items() if value}
        token = jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)
        self.token_reply = reply or UpstreamReply({"id_token": token, "access_token": "a"})
        return http.get(
            asked["redirect_uri"], params={"code": "a+b", "state": asked["state"]}, allow_redirects=False
        ).status_code

    def last_token_request(self):
        heard = next(each for each in reversed(self.route.heard) if each.method == "POST")
        return heard.headers.get("Authorization"), dict(parse_qsl(heard.body.decode()))


def test_a_client_with_a_secret_follows_new_keys_and_names_each_failure(own_server, upstream):
    provider = ScriptedIdentityProvider(upstream)
    server = own_server(OIDC_ISSUER=provider.route.url, OIDC_CLIENT_ID="our id", OIDC_CLIENT_SECRET="a:b+c")
    assert provider.sign_in(server) == 302
    authorization, form = provider.last_token_request()
    assert base64.b64decode(authorization.removeprefix("Basic ")) == b"our%20id:a%3Ab%2Bc"
    assert (form["code"], sorted(form)) == ("a+b", ["code", "code_verifier", "grant_type", "redirect_uri"])
    provider.change_key()
    assert provider.sign_in(server) == 302

    assert [provider.sign_in(server, nonce=nonce) for nonce in ("another", None)] == [403, 403]
    refusals = [UpstreamReply({"error": "invalid_grant"}, 400), UpstreamReply({"access_token": "a", "userinfo": {}})]
    assert [provider.sign_in(server, reply) for reply in refusals] == [403, 403]
    moved = UpstreamReply(b"", 307, {"Location": (elsewhere := upstream.route()).url})
    failures = [UpstreamReply({}, 503), UpstreamReply(b"<html>"), UpstreamReply([1]), hang_up, moved]
    failures.append(UpstreamReply({"error": "invalid_client"}, 401))
    assert ([provider.sign_in(server, reply) for reply in failures], elsewhere.heard) == ([502] * 6, [])
    assert provider.sign_in(server) == 302


def test_people_with_one_name_that_no_database_can_store_get_an_account_each(own_server, upstream):
    provider = ScriptedIdentityProvider(upstream)
    server = own_server(OIDC_ISSUER=provider.route.url, OIDC_CLIENT_ID="skillward", OIDC_GROUPS="staff=Staff")
    for subject, groups in (("a", ["staff"]), ("b", ["staff"]), ("a", ["staff", "x\0y"])):
        assert provider.sign_in(server, sub=subject, preferred_username="mei\0li", groups=groups) == 302
    events = server.deployment.sql(
        "SELECT action, target FROM policies_auditevent WHERE mark != '' AND (target LIKE 'mei%%' OR target = 'Staff')"
        " ORDER BY id"
    )
    assert [" ".join(event) for event in events] == [
        "account.created mei_li",
        "group.created Staff",
        "group.members_added Staff",
        "account.created mei_li-2",
        "group.members_added Staff",
    ]


def test_a_client_with_no_secret_names_itself_in_the_form(own_server, upstream):
    provider = ScriptedIdentityProvider(upstream)
    assert provider.sign_in(own_server(OIDC_ISSUER=provider.route.url, OIDC_CLIENT_ID="skillward")) == 302
    authorization, form = provider.last_token_request()
    assert (authorization, form["client_id"]) == (None, "skillward")

"""A scripted provider with its API. It answers as GitHub does, and accepts each refresh token once."""

import base64
import hashlib
import secrets
import threading
from urllib.parse import parse_qsl, urlencode

from tests.harness import unique
from tests.harness.clients import reading
from tests.harness.releasing import draft
from tests.harness.upstream import Upstream, UpstreamReply

CLIENT_SECRET = "the-client-secret-of-the-tests"


class FakeProvider:
    def __init__(self, server, upstream, *, register=True, **fields):
        self.server, self.name, self._lock = server, unique("provider"), threading.Lock()
        # Each maps a code or a token that is still valid to its user's name at the provider.
        self._codes, self.access_tokens, self.refresh_tokens = {}, {}, {}
        self.issued, self.refreshes, self.revoked = [], [], []
        # A test may change these. `answer` takes the place of the token and revocation endpoints.
        self.signed_in, self.expires_in, self.rotates, self.grants, self.answer = "octocat", 3600, True, None, None
        self.api, self.authorize = upstream.route(self.serve_api), upstream.route(self._authorize)
        self.token = upstream.route(lambda *request: self.answer or self.serve_token(*request))
        self.revoke = upstream.route(lambda *request: self.answer or self._revoke(*request))
        urls = {"authorize_url": self.authorize.url, "token_url": self.token.url, "revoke_url": self.revoke.url}
        self.fields = {"name": self.name, "origins": [upstream.origin], "client_id": "skillward", **urls}
        if register:
            server.security.do("POST", "/providers", self.fields | {"client_secret": CLIENT_SECRET} | fields)

    def issue(self, account):
        access_token, refresh_token = f"gho_{secrets.token_hex(16)}", f"ghr_{secrets.token_hex(16)}"
        self.access_tokens[access_token] = self.refresh_tokens[refresh_token] = account
        self.issued += [access_token, refresh_token]
        return {"access_token": access_token, "refresh_token": refresh_token, "expires_in": self.expires_in}

    def _authorize(self, heard, connection):
        asked = dict(parse_qsl(heard.rest.lstrip("?")))
        self._codes[code := secrets.token_hex(8)] = self.signed_in, asked
        answer = urlencode({"code": code, "state": asked["state"]})
        return UpstreamReply(b"", 302, {"Location": f"{asked['redirect_uri']}?{answer}"})

    def serve_token(self, heard, connection):
        form = dict(parse_qsl(heard.body.decode()))
        basic = base64.b64decode(heard.headers.get("Authorization", "Basic ").split(" ")[1]).decode()
        if f"skillward:{CLIENT_SECRET}" not in (basic, f"{form.get('client_id')}:{form.get('client_secret')}"):
            return UpstreamReply({"error": "incorrect_client_credentials"})
        with self._lock:
            return UpstreamReply(self._refresh(form) if "refresh_token" in form else self._exchange(form))

    def _exchange(self, form):
        account, asked = self._codes.pop(form["code"], (None, {}))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.rstrip("="), form["redirect_uri"]):
            return {"error": "bad_verification_code"}
        return self.issue(account) | {"scope": ",".join(self.grants or asked.get("scope", "").split())}

    def _refresh(self, form):
        self.refreshes.append(token := form["refresh_token"])
        if token not in self.refresh_tokens:
            return {"error": "bad_refresh_token"}
        if self.rotates:
            return self.issue(self.refresh_tokens.pop(token))
        return self.issue(self.refresh_tokens[token]) | {"refresh_token": None}

    def _revoke(self, heard, connection):
        self.revoked.append(token := dict(parse_qsl(heard.body.decode()))["token"])
        for tokens in (self.access_tokens, self.refresh_tokens):
            tokens.pop(token, None)
        return UpstreamReply(b"")

    def serve_api(self, heard, connection):
        """Says whose token it got, and repeats the token, as a careless API does."""
        token = heard.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.access_tokens:
            return UpstreamReply({"message": f"Bad credentials: {token}"}, 401)
        return UpstreamReply({"login": self.access_tokens[token], "echo": f"got {token}"})

    def auth(self, *scopes):
        return {"type": "user_oauth", "provider": self.name} | ({"scopes": list(scopes)} if scopes else {})

    def draft(self, *scopes, how=reading, url=None, name=None, version="1.0.0", author=None, **execution):
        execution = how(url or self.api.url, auth=self.auth(*scopes), **execution)
        return draft(self.server, "", name, author, version=version, execution=execution)

    def skill(self, *scopes, **options):
        """Releases a skill that security has approved, and returns its name."""
        self.server.force((version := self.draft(*scopes, **options).secured()).name)
        return version.name

    def path(self, user):
        return f"/users/{user}/connections/{self.name}"

    def connect(self, user, *scopes, account=None, **changes):
        """Has the issuer store new tokens for the user, and returns them."""
        tokens = self.issue(account or user) | changes
        self.server.issuer.do("PUT", self.path(user), tokens | {"scopes": scopes})
        return tokens


class ProtectedServer(Upstream):
    """An MCP server that is its own authorization server. A test may change its documents."""

    def __init__(self, server):
        super().__init__()
        server.allow(self.origin)
        self.url, self.server = f"{self.origin}/mcp", server
        self.resource = {"resource": self.url, "authorization_servers": [f"{self.origin}/tenant"]}
        self.resource["scopes_supported"] = ["read", "write"]
        self.metadata = {
            f"{name}_endpoint": f"{self.origin}/{name}" for name in ("authorization", "token", "registration")
        }
        self.metadata |= {"issuer": f"{self.origin}/tenant", "code_challenge_methods_supported": ["S256"]}
        self.documents = {
            "/oauth-protected-resource/mcp": self.resource,
            "/oauth-authorization-server/tenant": self.metadata,
        }
        self.mcp = self.route(UpstreamReply(status=401), name="mcp")
        self.route(self._document, name=".well-known")
        self.registration = self.route(
            lambda *_: UpstreamReply({"client_id": unique("client")}, 201), name="registration"
        )

    def _document(self, heard, connection):
        return UpstreamReply(self.documents.get(heard.rest), 200 if heard.rest in self.documents else 404)

    def add(self, name=None, **fields):
        return self.server.security.api(
            "POST", "/providers", {"name": name or unique("mcp"), "mcp_url": self.url, **fields}
        )


def own_agent(server, *skills, user=None):
    """Returns an agent whose key always acts for one user. That user is its attribute `user`."""
    user = user or unique("user")
    agent = server.account("agent", user_source="fixed", user=user)
    agent.user = user
    for name in skills:
        server.grant(name, agent)
    return agent


def connected(server, upstream, **changes):
    """Returns a provider, a skill of it, and the agent of a user who is connected there."""
    provider = FakeProvider(server, upstream)
    agent = own_agent(server, name := provider.skill())
    provider.connect(agent.user, **changes)
    return provider, name, agent


def login_in(response):
    assert response.status_code == 200, response.text
    return response.json()["data"]["login"]

"""Requests to the OpenID Connect provider, for the authorization code flow with PKCE."""

import threading
from typing import Any
from urllib.parse import quote, urlencode

import requests
import urllib3
from authlib.integrations.django_client import OAuth, OAuthError
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from cachetools import TTLCache, cached
from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError
from joserfc.jwk import KeySet

from governance.sign_in.attempts import SignInAttempt
from skills_app.formats.claims import SIGNING_ALGORITHMS, Claims, IdentityProvider, is_incomplete, with_userinfo

_TIMEOUT_SECONDS, _MAX_CONNECTIONS = 10, 12
# Many servers drop a connection after five idle seconds.
_KEEP_ALIVE_SECONDS = 4
# The provider's clock may differ from ours.
_SKEW_SECONDS = 120
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/x-www-form-urlencoded",
    "User-Agent": "Skillward",
}


class IdentityProviderClient:
    def __init__(self, provider: IdentityProvider) -> None:
        self._provider = provider
        self._keys: KeySet | None = None
        self._authlib = OAuth().register(
            "oidc",
            client_id=provider.client_id,
            server_metadata_url=provider.discovery_url,
            client_kwargs={"default_timeout": _TIMEOUT_SECONDS},
        )

    @property
    def own_issuer(self) -> str:
        """What the provider calls itself, if its metadata has been read."""
        return str(self._authlib.server_metadata.get("issuer", self._provider.issuer))

    def authorization_url(self, attempt: SignInAttempt, callback: str, **options: str) -> str:
        asked = {
            "response_type": "code",
            "client_id": self._provider.client_id,
            "redirect_uri": callback,
            "scope": self._provider.scopes,
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": create_s256_code_challenge(attempt.code_verifier),
            "code_challenge_method": "S256",
        }
        endpoint = self._authlib.load_server_metadata()["authorization_endpoint"]
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(asked | options)}"

    def claims(self, attempt: SignInAttempt, callback: str, code: str) -> Claims:
        """Exchanges the code for an ID token, verifies that, and returns what it says."""
        provider, metadata = self._provider, self._authlib.load_server_metadata()
        endpoint = _token_endpoint(metadata["token_endpoint"], provider.client_id, provider.client_secret)
        token = endpoint.post(code=code, code_verifier=attempt.code_verifier, redirect_uri=callback)
        claims = self._verified_claims(token, attempt.nonce)
        if is_incomplete(claims, provider) and "userinfo_endpoint" in metadata:
            return with_userinfo(claims, self._authlib.userinfo(token=token | {"userinfo": claims}))
        return claims

    def _verified_claims(self, token: dict[str, Any], nonce: str) -> Claims:
        """Does what Authlib's `parse_id_token` does, but does not import the provider's keys again each time."""
        registry = jws.JWSRegistry(algorithms=SIGNING_ALGORITHMS, strict_check_header=False)
        try:
            signed = jwt.decode(token["id_token"], self._keys or self._read_keys(), registry=registry)
        except (InvalidKeyIdError, BadSignatureError):  # The provider may have begun to use a new key.
            signed = jwt.decode(token["id_token"], self._read_keys(), registry=registry)
        checked = {"iss": self._provider.issuer, "aud": self._provider.client_id}
        options = {name: {"essential": True, "values": [value]} for name, value in checked.items()}
        expected = {"nonce": nonce, "client_id": self._provider.client_id, "access_token": token.get("access_token")}
        (claims := CodeIDToken(signed.claims, signed.header, options, expected)).validate(leeway=_SKEW_SECONDS)
        return dict(claims)

    def _read_keys(self) -> KeySet:
        self._keys = keys = KeySet.import_key_set(self._authlib.fetch_jwk_set(force=True))
        return keys


class _TokenEndpoint:
    """A pool of connections, with the proxy and the trusted certificates that `requests` would use.

    Authlib would read the environment, connect and load those certificates anew for each sign-in.
    """

    def __init__(self, url: str, client_id: str, secret: str) -> None:
        # RFC 6749 has the id and the secret percent-encoded. A client with no secret names itself in the form.
        auth = (quote(client_id, safe=""), quote(secret, safe="")) if secret else None
        self._form = {"grant_type": "authorization_code"} | ({} if secret else {"client_id": client_id})
        request = requests.Request("POST", url, _HEADERS, auth=auth).prepare()
        self._headers = {name: str(value) for name, value in request.headers.items() if name != "Content-Length"}
        options = requests.Session().merge_environment_settings(url, {}, None, None, None)
        adapter = requests.adapters.HTTPAdapter(pool_maxsize=_MAX_CONNECTIONS)
        self._pool = adapter.get_connection_with_tls_context(request, options["verify"], options["proxies"])
        adapter.cert_verify(self._pool, url, options["verify"], None)
        self._target = adapter.request_url(request, options["proxies"])

    def post(self, **form: str) -> dict[str, Any]:
        body = urlencode(self._form | form).encode()
        try:
            # With no retries, urllib3 also follows no redirect.
            reply = self._pool.urlopen(
                "POST",
                self._target,
                body,
                self._headers,
                retries=False,
                assert_same_host=False,
                timeout=_TIMEOUT_SECONDS,
            )
            token = dict(reply.json())
        except (urllib3.exceptions.HTTPError, ValueError, TypeError) as error:
            raise ConnectionError(f"The token endpoint gave no JSON object: {error}") from None
        if reply.status >= 500:
            raise ConnectionError(f"The token endpoint answered {reply.status}.")
        if "id_token" not in token:
            raise OAuthError(token.get("error", "no_id_token"), token.get("error_description"))
        return token


@cached(TTLCache(1, _KEEP_ALIVE_SECONDS), lock=threading.Lock())
def _token_endpoint(url: str, client_id: str, secret: str) -> _TokenEndpoint:
    return _TokenEndpoint(url, client_id, secret)

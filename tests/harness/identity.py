"""A local OIDC provider."""

import contextlib

import flask
import pytest
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from oidc_provider_mock import run_server_in_thread
from oidc_provider_mock._app import OpenIDCode
from oidc_provider_mock._storage import storage

# A test puts claims here to override those in the ID tokens. The entry "key" overrides the signing key.
forged = {}


def _claims(*_):
    return {"iss": flask.request.host_url.rstrip("/"), **{name: forged[name] for name in forged if name != "key"}}


def _key(*_):
    own = storage.jwk.as_dict(is_private=True)
    return own | forged.get("key", {}) | {"kid": own["kid"]}


@contextlib.contextmanager
def identity_provider():
    """Runs the provider, and yields its issuer URL."""
    with run_server_in_thread() as running, pytest.MonkeyPatch.context() as patch:
        # oidc_provider_mock was written for Authlib before 1.10, which moved these attributes.
        patch.setattr(FlaskOAuth2Request, "__getattr__", lambda request, name: getattr(request.payload, name), False)
        patch.setattr(OpenIDCode, "get_client_claims", _claims)
        patch.setattr(OpenIDCode, "resolve_client_private_key", _key)
        yield f"http://localhost:{running.server_port}"

import base64
import socket
from urllib.parse import parse_qs

import pytest

from skills_app.infra.outbound import LinkLocalError, open_socket
from tests.harness import eventually, unique
from tests.harness.clients import expect, manifest, reading
from tests.harness.upstream import Upstream, UpstreamReply, certified_as


def bearer(variable):
    return {"type": "bearer_token", "token_source": f"env:{variable}"}


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        (bearer("SECRET"), "Authorization", "Bearer s3cr&t"),
        ({"type": "api_key", "token_source": "env:SECRET", "header_name": "X-Key"}, "X-Key", "s3cr&t"),
        (
            {"type": "basic", "username": "me", "password_source": "env:SECRET"},
            "Authorization",
            "Basic " + base64.b64encode(b"me:s3cr&t").decode(),
        ),
    ],
)
def test_a_credential_is_sent_in_its_header(server, upstream, auth, header, value):
    route = upstream.route()
    server.allow(upstream.origin, SECRET="s3cr&t")
    expect(server.agent.call(server.publish(execution=reading(route.url, auth=auth))), 200)
    assert route.heard[0].headers[header] == value


def test_input_cannot_replace_a_key_in_the_query(server, upstream):
    route, auth = upstream.route(), {"type": "api_key", "token_source": "env:SECRET", "query_name": "key"}
    server.allow(upstream.origin, SECRET="s3cr&t")
    expect(server.agent.call(server.publish(execution=reading(route.url, auth=auth)), {"key": "mine"}), 200)
    assert route.heard[0].rest == "?key=s3cr%26t"


def test_an_oauth2_token_is_cached_and_renewed_when_it_is_refused(server, upstream):
    tokens = upstream.route(*(UpstreamReply({"access_token": f"token-{n}", "expires_in": 3600}) for n in (1, 2)))
    route = upstream.route(UpstreamReply(), UpstreamReply(), UpstreamReply(status=401), UpstreamReply())
    server.allow(upstream.origin, CLIENT_SECRET="client-secret")
    auth = {"type": "oauth2", "token_url": tokens.url, "client_id": "me", "client_secret_source": "env:CLIENT_SECRET"}
    name = server.publish(execution=reading(route.url, auth=auth | {"scopes": ["a", "b"]}))
    for _ in range(3):
        expect(server.agent.call(name), 200)
    assert [heard.headers["Authorization"][-1] for heard in route.heard] == ["1", "1", "1", "2"]
    assert parse_qs(tokens.heard[0].body.decode()) == {"grant_type": ["client_credentials"], "scope": ["a b"]}
    assert tokens.heard[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:client-secret").decode()


@pytest.mark.both_modes
def test_a_skill_reaches_only_a_listed_origin_with_only_the_variables_listed_there(gateway, upstream):
    variable = unique("TOKEN")
    gateway.allow(upstream.origin, **{variable: "for-another-origin"})
    with Upstream() as other:
        route = other.route()
        name = gateway.publish(execution=reading(route.url, auth=bearer(variable)))
        refusal = expect(gateway.agent.call(name), 500, "NOT_CONFIGURED")
        assert f"skillward allow {other.origin} --env {variable}" in refusal["suggestion"]
        gateway.allow(other.origin)
        assert variable in expect(gateway.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]
        assert route.heard == []

        destination = gateway.admin.do("POST", "/destinations", {"origin": other.origin, "env": [variable]})
        expect(gateway.agent.call(name), 200)
        gateway.security.do("DELETE", f"/destinations/{destination['id']}")
        expect(gateway.agent.call(name), 500, "NOT_CONFIGURED")


@pytest.mark.both_modes
def test_the_variables_file_is_read_again_when_it_changes(server, upstream):
    route, variable = upstream.route(), unique("TOKEN")
    server.allow(upstream.origin, **{variable: ""})
    name = server.publish(execution=reading(route.url, auth=bearer(variable)))
    assert "is not set" in expect(server.agent.call(name), 500, "NOT_CONFIGURED")["error_message"]
    for value in ("first", "second"):
        server.deployment.set_variables(**{variable: value})
        eventually(lambda v=value: server.agent.call(name).ok and route.heard[-1].headers["Authorization"].endswith(v))


@pytest.mark.parametrize(
    "variable",
    ["SKILLWARD_SECRET_KEY", "SKILLWARD_HOME", "DATABASE_URL", "REDIS_URL_FILE", "OTEL_EXPORTER_OTLP_HEADERS"],
)
def test_the_platforms_own_settings_are_never_readable(server, upstream, variable):
    listing = {"origin": upstream.origin, "env": [variable]}
    expect(server.admin.api("POST", "/destinations", listing), 400, "VALIDATION_FAILED")
    route = upstream.route()
    expect(
        server.agent.call(server.publish(execution=reading(route.url, auth=bearer(variable)))), 500, "NOT_CONFIGURED"
    )
    assert route.heard == []


@pytest.mark.parametrize("origin", ["ftp://a.example", "a.example", "https://a.example/v1", "https://u:p@a.example"])
def test_a_destination_is_an_origin_and_nothing_else(server, origin):
    expect(server.security.api("POST", "/destinations", {"origin": origin}), 400, "VALIDATION_FAILED")


@pytest.mark.parametrize("host", ["169.254.7.7", "fe80::7", "::ffff:169.254.7.7"])
def test_a_link_local_address_can_be_neither_listed_nor_given_a_socket(server, host):
    origin = f"http://[{host}]" if ":" in host else f"http://{host}"
    expect(server.security.api("POST", "/destinations", {"origin": origin}), 400, "VALIDATION_FAILED")
    with pytest.raises(LinkLocalError):
        open_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, 80)))


def test_a_dev_version_reaches_a_destination_only_for_its_developers(server):
    with Upstream() as own:
        route, author = own.route(), server.author
        server.allow(own.origin)
        pinned = author.do("POST", "/skills", manifest(execution=reading(route.url)))["name"] + "/1.0.0"
        assert f"--developer {author.name}" in expect(author.call(pinned), 403, "FORBIDDEN")["suggestion"]
        expect(author.call(pinned, headers={"X-Execution-Mode": "dry-run"}), 200)
        assert route.heard == []
        server.security.do("POST", "/destinations", {"origin": own.origin, "developers": [author.name]})
        expect(author.call(pinned), 200)


@pytest.mark.parametrize(("certified_name", "status"), [("127.0.0.1", 200), ("another.example", 502)])
@pytest.mark.slow
def test_tls_is_verified_against_the_destinations_own_authority(server, tmp_path, certified_name, status):
    with Upstream(certified_as(certified_name, tmp_path / "ca.pem")) as secure:
        server.allow(secure.origin)
        name = server.publish(execution=reading(secure.route().url))
        assert "certificate" in expect(server.agent.call(name), 502, "NETWORK_ERROR")["error_message"]
        assert server.deployment.run("allow", secure.origin, "--ca-file", tmp_path / "ca.pem").returncode == 0
        server.allow(secure.origin)  # Once the API has answered a change, every process has the one before it too.
        expect(server.agent.call(name), status)


@pytest.mark.slow
def test_a_file_of_certificates_past_the_limit_is_refused_and_never_cut_short(server, tmp_path):
    (path := tmp_path / "ca.pem").write_text("x" * (2**20 + 1))
    refused = server.deployment.run("allow", "https://large.example", "--ca-file", path)
    assert (refused.returncode, "limit of 1,048,576 bytes" in refused.stderr) == (1, True)

"""Outbound requests through a real proxy, as HTTP_PROXY, HTTPS_PROXY and NO_PROXY say."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest
from yarl import URL

from skills_app.infra.proxies import UnusableProxyError, bypass_proxy, proxy_for, proxy_variables
from tests.alerts.test_alerts import add_channel
from tests.harness import eventually, free_port
from tests.harness.clients import Server, expect, reading, writing
from tests.harness.commands import LAUNCHER
from tests.harness.deployment import Deployment
from tests.harness.forms import Session
from tests.harness.tooling import Scripted, import_tools, tool
from tests.harness.upstream import Upstream, UpstreamReply, certified_as
from tests.runners.test_python_runner import list_toys, python

PROXY, PASSWORD = "http://proxy.test:3128", "proxy-password"


@pytest.fixture
def chosen(monkeypatch):
    """A function that returns the proxy which these variables choose for a URL. It opens no connection."""

    def choose(url, **variables):
        monkeypatch.setattr(os, "environ", variables)
        proxy_for.cache_clear()
        proxy_variables.cache_clear()
        return (proxy := proxy_for(URL(url))) and str(proxy)

    yield choose
    proxy_for.cache_clear()
    proxy_variables.cache_clear()


@pytest.mark.parametrize(
    ("url", "variables", "proxy"),
    [
        ("https://api.test", {"HTTPS_PROXY": PROXY}, PROXY),
        ("http://api.test", {"HTTPS_PROXY": PROXY}, None),
        ("http://api.test", {"http_proxy": "proxy.test:3128", "HTTP_PROXY": "http://other.test"}, PROXY),
        ("https://api.test", {"ALL_PROXY": PROXY}, PROXY),
        ("https://a.corp.test", {"ALL_PROXY": PROXY, "NO_PROXY": "x.test, .corp.test"}, None),
        ("https://notcorp.test", {"ALL_PROXY": PROXY, "no_proxy": "corp.test"}, PROXY),
        ("https://api.test:8443", {"ALL_PROXY": PROXY, "no_proxy": "api.test:8443"}, None),
        ("https://api.test", {"ALL_PROXY": PROXY, "no_proxy": "api.test:443"}, None),
        ("http://127.0.0.1:81", {"ALL_PROXY": PROXY, "no_proxy": "a, 127.0.0.1:81"}, None),
        ("http://127.0.0.1:82", {"ALL_PROXY": PROXY, "no_proxy": "a, 127.0.0.1:81"}, PROXY),
        ("http://127.1.2.3", {"ALL_PROXY": PROXY, "NO_PROXY": "127.0.0.0/8"}, None),
        ("http://api.test", {"ALL_PROXY": PROXY, "NO_PROXY": "*"}, None),
    ],
)
def test_the_variables_choose_the_proxy(chosen, url, variables, proxy):
    assert chosen(url, **variables) == proxy


@pytest.mark.parametrize(
    ("host", "proxy", "said"),
    [
        *((host, PROXY, "link-local") for host in ("169.254.0.1", "0xa9fe0001", "2851995649", "[fe80::1]")),
        *(("api.test", proxy, "usable") for proxy in ("socks5://proxy.test", "http://proxy.test:x", "http://")),
    ],
)
def test_no_proxy_is_chosen_for_a_link_local_address_and_an_unusable_one_is_an_error(chosen, host, proxy, said):
    with pytest.raises(UnusableProxyError, match=said):
        chosen(f"http://{host}", ALL_PROXY=proxy)


def test_a_process_can_exempt_its_own_upstream(chosen):
    assert chosen("http://127.0.0.1:1", HTTP_PROXY=PROXY, NO_PROXY="corp.test") == PROXY
    bypass_proxy("127.0.0.1")
    assert [proxy_for(URL(url)) for url in ("http://127.0.0.1:2", "http://corp.test")] == [None, None]


class Tinyproxy:
    def __init__(self, folder, connect_port):
        self.port, self._log = free_port(), folder / "proxy.log"
        settings = [f"Port {self.port}", "Listen 127.0.0.1", f"BasicAuth me {PASSWORD}", f"ConnectPort {connect_port}"]
        (folder / "proxy.conf").write_text("\n".join([*settings, "LogLevel Connect", f'LogFile "{self._log}"', ""]))
        self._process = subprocess.Popen(["tinyproxy", "-d", "-c", folder / "proxy.conf"])
        eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def saw(self, request):
        return request in self._log.read_text()

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tinyproxy"), reason="It needs tinyproxy on PATH.")
def test_every_kind_of_request_goes_through_the_proxy(tmp_path, upstream):
    with contextlib.ExitStack() as stack:
        tls = certified_as("127.0.0.1", tmp_path / "ca.pem")
        secure, barred = (stack.enter_context(Upstream(tls)) for _ in range(2))
        proxy = stack.enter_context(contextlib.closing(Tinyproxy(tmp_path, secure.server_port)))
        deployment = stack.enter_context(contextlib.closing(Deployment(tmp_path, program=LAUNCHER)))
        url = f"http://me:{PASSWORD}@127.0.0.1:{proxy.port}"
        (tmp_path / "netrc").write_text("default login someone password from-netrc")
        deployment.env |= {
            "http_proxy": url,
            "https_proxy": url,
            "no_proxy": "localhost",
            "NETRC": str(tmp_path / "netrc"),
        }
        server = Server(deployment.start())
        server.allow(upstream.origin, CLIENT_SECRET="client-secret-value")
        for each in (secure, barred):
            trusting = {"origin": each.origin, "ca_certificates": (tmp_path / "ca.pem").read_text()}
            server.admin.do("POST", "/destinations", trusting)

        plain, tunnelled = upstream.route(), secure.route()
        for route in (plain, tunnelled):
            expect(server.agent.call(server.publish(execution=reading(route.url))), 200)
            assert [route.heard[0].headers[name] for name in ("Authorization", "Proxy-Authorization")] == [None, None]
        assert proxy.saw(f"GET {plain.url}")
        assert proxy.saw(f"CONNECT 127.0.0.1:{secure.server_port}")

        direct = upstream.route()
        exempt = server.allow(f"http://localhost:{upstream.server_port}")["origin"]
        expect(server.agent.call(server.publish(execution=reading(exempt + direct.path))), 200)
        assert not proxy.saw(direct.path)

        token, tools, hook, check = (
            upstream.route(each)
            for each in (
                UpstreamReply({"access_token": "t-1234"}),
                Scripted(tool("ping")),
                UpstreamReply(),
                UpstreamReply(),
            )
        )
        auth = {"type": "oauth2", "token_url": token.url, "client_id": "a", "client_secret_source": "env:CLIENT_SECRET"}
        expect(server.agent.call(server.publish(execution=reading(plain.url, auth=auth))), 200)
        expect(server.agent.call(f"{import_tools(server, tools.url)}_ping"), 200)
        server.session = Session(server.admin)
        add_channel(server, "webhook", hook.url, "breaker")
        probed = {"health_check": check.url, "circuit_breaker": {"consecutive": 1, "probe_every": "1s"}}
        expect(
            server.agent.call(
                server.publish(execution=reading(upstream.route(UpstreamReply(status=503)).url, **probed))
            ),
            502,
        )
        eventually(lambda: hook.heard and check.heard)
        assert [route.path for route in (token, tools, hook, check) if not proxy.saw(route.url)] == []

        seen = expect(server.agent.call(list_toys(server).publish(execution=python("look_around"))), 200)["data"]
        assert (seen["environment"]["no_proxy"], seen["environment"]["https_proxy"]) == ("localhost", "[REDACTED]")

        unlisted = stack.enter_context(Upstream()).route()
        expect(server.agent.call(server.publish(execution=reading(unlisted.url))), 500, "NOT_CONFIGURED")
        assert not proxy.saw(unlisted.url)

        # A write that the proxy refuses was certainly not sent, so it is retried and its outcome is known.
        name = server.publish(execution=writing(barred.route().url, max_retries=1))
        refused = expect(server.agent.call(name), 502, "NETWORK_ERROR")
        assert ("the proxy answered 403" in refused["error_message"], refused["execution_metadata"]["retry_count"]) == (
            True,
            1,
        )
        proxy.close()
        assert "the proxy cannot be reached" in expect(server.agent.call(name), 502, "NETWORK_ERROR")["error_message"]
        signing_in = server.publish(execution=reading(exempt + direct.path, auth=auth | {"client_id": "b"}))
        server.allow(exempt, CLIENT_SECRET="client-secret-value")
        assert "the proxy cannot be reached" in expect(server.agent.call(signing_in), 502)["error_message"]
        assert PASSWORD not in deployment.logs()

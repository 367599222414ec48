"""Freezes a worker while it connects, when its write is recorded as sent but no byte of the request has left."""

import threading

from tests.harness import eventually
from tests.harness.clients import expect, writing
from tests.harness.commands import done
from tests.harness.upstream import Upstream, UpstreamReply, certified_as


class _SlowHandshakes(Upstream):
    """A TLS upstream that starts no handshake until `may_go_on` is set."""

    def __init__(self, tls):
        self._tls = tls
        self.was_reached, self.may_go_on, self.was_left = (threading.Event() for _ in range(3))
        super().__init__()
        self.origin = self.origin.replace("http", "https")

    def finish_request(self, request, client_address):
        is_first = not self.was_reached.is_set()
        self.was_reached.set()
        self.may_go_on.wait(90)
        try:
            with self._tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        finally:
            if is_first:
                self.was_left.set()


def write_through_a_freeze(server):
    """Sends a write whose worker freezes while connecting, and returns how often it arrived. Needs the scaled mode.

    A person settles the write as having had no effect as soon as that is allowed, and the agent then sends it again.
    """
    deployment, certificate = server.deployment, server.deployment.folder / "authority.pem"
    # The timeout is long enough that the worker resumes before the attempt times out.
    timeout_ms = (int(deployment.env["SKILLWARD_LEASE_SECONDS"]) + 12) * 1000
    with _SlowHandshakes(certified_as("127.0.0.1", certificate)) as upstream:
        done(deployment.run("allow", upstream.origin, "--ca-file", certificate))
        route = upstream.route(UpstreamReply(headers={"Connection": "close"}))
        name = server.publish(execution=writing(route.url, timeout_ms=timeout_ms))
        call_id = server.agent.call_async(name, key=name)
        assert upstream.was_reached.wait(60)
        for worker in (frozen := deployment.running("worker")):
            worker.freeze()
        upstream.may_go_on.set()
        spare = deployment.launch("worker").until_ready()
        expect(server.agent.collect(call_id), 502, "OUTCOME_UNKNOWN")

        def settle():
            return server.admin.api("POST", f"/calls/{call_id}/settlement", {"outcome": "no_effect"}).ok

        is_settled = settle()
        for worker in frozen:
            worker.resume()
        assert upstream.was_left.wait(60)
        assert is_settled or eventually(settle)
        expect(server.agent.call(name, key=name), 200)
        spare.stop()
        return len(route.heard)

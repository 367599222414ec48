"""Makes two workers take turns at running calls.

Each must have room for one call only. The lease must be short, since a call that the busy worker receives waits for it.
"""

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT
from tests.harness.upstream import Held
from tests.harness.workflows import reader


class TwoWorkers:
    def __init__(self, server, upstream):
        self._server, self._upstream, self._occupied = server, upstream, None
        server.deployment.launch("worker").until_ready()

    def switch(self):
        """Occupies the free worker and frees the other, which then runs whatever comes next."""
        part = reader(self._server, self._upstream, held := Held(), execution=LONG_TIMEOUT)
        call_id = self._server.agent.call_async(part.name)
        eventually(lambda: part.heard)
        self.release()
        self._occupied = held, call_id

    def release(self):
        if self._occupied:
            held, call_id = self._occupied
            held.release()
            self._server.agent.collect(call_id)

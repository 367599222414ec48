"""A TCP proxy in front of PostgreSQL, which simulates network failures."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class PostgresProxy:
    """Wraps a `Postgres`, and can be passed to a deployment instead of it."""

    def __init__(self, postgres):
        self._postgres, self._listener = postgres, socket.create_server(("127.0.0.1", 0))
        self._target = urlsplit(postgres.url("")).port
        # While this event is cleared, all traffic is paused and every connection stays open.
        self.flowing = threading.Event()
        self.flowing.set()
        # If set, the next new call is committed, but its connection is cut before the answer. It then resets.
        self.cuts_next_acceptance = False
        # If set, the next claim of a call is never committed, and its connection stays open. It then resets.
        self.freezes_next_claim = False
        threading.Thread(target=self._accept, daemon=True).start()

    def new_database(self, copy_of=None):
        direct = self._postgres.new_database(copy_of)
        return direct.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, state = socket.create_connection(("127.0.0.1", self._target)), set()
                for ends in ((client, server, state), (server, client, state)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, state):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(65536)) and "committing" not in state:
                self.flowing.wait()
                if self.cuts_next_acceptance and b"INSERT INTO skills_app_call " in data:
                    self.cuts_next_acceptance = False
                    state.add("accepting")
                elif self.freezes_next_claim and b"state = 'queued' RETURNING" in data:
                    self.freezes_next_claim = False
                    state.add("claiming")
                elif "claiming" in state and b"COMMIT" in data:
                    continue
                elif "accepting" in state and b"COMMIT" in data:
                    state.add("committing")
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.flowing.set()
        self._listener.close()

"""A relay in front of PostgreSQL that can fail as a network does."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class Relay:
    """Stands in for the `Postgres` that it is given."""

    def __init__(self, postgres):
        self._postgres, self._listener = postgres, socket.create_server(("127.0.0.1", 0))
        self._target = urlsplit(postgres.url("")).port
        # Cleared, it holds all traffic and closes nothing.
        self.flowing = threading.Event()
        self.flowing.set()
        # Once: the next commit of a new call reaches the database, and its connection is cut before the answer.
        self.cuts_next_acceptance = False
        # Once: the next claim of a call is never committed, and its connection stays open.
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

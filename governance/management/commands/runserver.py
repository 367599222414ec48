import contextlib
import os
import threading
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from django.core.management.commands import runserver
from django.utils import autoreload

from governance.cli.servers import run_all_parts
from governance.home import StartupError

if TYPE_CHECKING:
    from governance.processes.lifecycle import RunningProcess


class Command(runserver.Command):
    """Replaces Django's runserver, whose WSGI server can neither serve the agents' routes nor run their calls."""

    help = "Runs what `skillward up` does, and starts it again when the code changes."
    addr: str
    port: str
    _running: "tuple[RunningProcess, threading.Thread] | None" = None

    def inner_run(self, *args: Any, **options: Any) -> None:
        autoreload.raise_last_exception()
        if not options["skip_checks"]:
            self.check()
        try:
            run_all_parts(self.addr, int(self.port), first_parts=[self._track_process])
        except StartupError as error:
            self.stderr.write(f"Error: {error}")
            # The reloader runs this method on a thread, where sys.exit would end only that thread.
            os._exit(1)

    @contextlib.asynccontextmanager
    async def _track_process(self, process: "RunningProcess") -> AsyncIterator[None]:
        self._running = process, threading.current_thread()
        try:
            yield
        finally:
            self._running = None

    def run(self, **options: Any) -> None:
        try:
            super().run(**options)
        finally:
            # The reloader is about to exit. Let running calls finish, so that no write's outcome is left unknown.
            if self._running:
                process, thread = self._running
                process.stop()
                thread.join()

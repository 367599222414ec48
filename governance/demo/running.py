"""The demo as a part of `skillward up`."""

import asyncio
import contextlib
import os
import secrets
import shlex
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from django.conf import settings
from django.db import connection

from governance.demo.accounts import ensure_accounts
from governance.demo.catalog import CALLER, ensure_skills
from governance.demo.traffic import send_traffic
from governance.demo.upstream import create_app
from governance.processes.lifecycle import Process
from governance.processes.upstreams import serving
from policies.models import HOST, Destination
from policies.roles import Role
from skills_app.access.actions.destinations import delete_destination, save_destination
from skills_app.metrics import call_log

_VARIABLES = ["DEMO_TOKEN", "DEMO_URL"]


class Demo:
    def __init__(self, url: str) -> None:
        self._sign_ins = ensure_accounts()
        self._socket = self._listen()
        self.banner = self._banner(url)
        connection.close()
        # A line a second would scroll the passwords away.
        call_log.logger.addFilter(lambda record: getattr(record, "facts", {}).get("agent") != CALLER)

    def _listen(self) -> socket.socket:
        """On the port that the upstream had last time, if that is free."""
        earlier = next((row for row in Destination.objects.all() if row.env == _VARIABLES), None)
        try:
            listener = socket.create_server(("127.0.0.1", int(earlier.origin.rpartition(":")[2]) if earlier else 0))
        except (OSError, ValueError):
            listener = socket.create_server(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if earlier and earlier.origin != origin:
            delete_destination(actor=HOST, destination=earlier)
        developers = [self._sign_ins[Role.AUTHOR].name]
        save_destination(actor=HOST, origin=origin, extend=True, env=_VARIABLES, developers=developers)
        os.environ.update(DEMO_URL=origin, DEMO_TOKEN=secrets.token_hex(16))
        return listener

    def upstream(self, process: Process) -> contextlib.AbstractAsyncContextManager[None]:
        return serving(create_app(os.environ["DEMO_TOKEN"]), self._socket)

    @contextlib.asynccontextmanager
    async def activity(self, process: Process) -> AsyncIterator[None]:
        """After the workers have started, because releasing a skill contacts its upstream."""
        assert process.runtime
        caller, is_new = await process.runtime.database.run(ensure_skills, self._sign_ins)
        calling = asyncio.create_task(send_traffic(process.runtime, caller, with_history=is_new))
        try:
            yield
        finally:
            calling.cancel()

    def _banner(self, url: str) -> str:
        lines = ["", "Sign in to the admin as:"]
        for sign_in in self._sign_ins.values():
            if sign_in.password:
                unchanged = sign_in.account.password == sign_in.password_hash
                lines.append(f"  {sign_in.name:<14} {sign_in.password if unchanged else '(password changed)'}")
        lines += ["", "demo-security starts with a review to give, and demo-owner with a rollout of track_parcel."]
        lines += ["", "Programs' keys:"]
        lines += [f"  {s.name:<14} {s.key}" for s in self._sign_ins.values() if not s.password]
        lines += [
            "",
            "For the command line, as demo-admin, paste this into another terminal:",
            f'  export PATH={shlex.quote(str(Path(sys.argv[0]).absolute().parent))}:"$PATH"',
            f"  export SKILLWARD_HOME={shlex.quote(str(settings.HOME.path))}",
            f"  export SKILLWARD_URL={shlex.quote(url)}",
            f"  export SKILLWARD_KEY={self._sign_ins[Role.ADMIN].key}",
            "",
            "Call a skill as demo-agent:",
            f"  curl -s {shlex.quote(url + '/skills/air_quality')}"
            f" -H 'Authorization: Bearer {self._sign_ins[Role.AGENT].key}'"
            """ -H 'X-Skill-Context-ID: first-try' -H 'Content-Type: application/json' -d '{"city": "Oslo"}'""",
            "",
            "Next, for an API of your own: skillward allow https://api.example.com",
        ]
        return "\n".join(lines)

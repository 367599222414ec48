"""What `skillward up --demo` adds to the process: the upstream, the skills, their traffic, and a banner."""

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
from governance.demo.catalog import TRAFFIC_AGENT, ensure_skills
from governance.demo.traffic import send_traffic
from governance.demo.upstream import create_app
from governance.processes.lifecycle import RunningProcess
from governance.processes.upstreams import serve_upstream
from policies.models import HOST, Destination
from policies.roles import Role
from skills_app.access.actions.destinations import delete_destination, save_destination
from skills_app.infra.proxies import bypass_proxy
from skills_app.metrics import call_log

_VARIABLES = ["DEMO_TOKEN", "DEMO_URL"]


class Demo:
    def __init__(self, url: str) -> None:
        self._accounts = ensure_accounts()
        self._socket = self._listen()
        self.banner = self._banner(url)
        connection.close()
        # The demo's traffic is not logged, because a line each second would scroll the passwords out of view.
        call_log.unlogged_agents.add(TRAFFIC_AGENT)

    def _listen(self) -> socket.socket:
        """Opens the upstream's socket, on its previous port if that is free, and saves it as a destination."""
        previous = next((row for row in Destination.objects.all() if row.env == _VARIABLES), None)
        try:
            listener = socket.create_server(("127.0.0.1", int(previous.origin.rpartition(":")[2]) if previous else 0))
        except (OSError, ValueError):
            listener = socket.create_server(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if previous and previous.origin != origin:
            delete_destination(actor=HOST, destination=previous)
        developers = [self._accounts[Role.AUTHOR].name]
        save_destination(actor=HOST, origin=origin, extend=True, env=_VARIABLES, developers=developers)
        bypass_proxy("127.0.0.1")
        os.environ.update(DEMO_URL=origin, DEMO_TOKEN=secrets.token_hex(16))
        return listener

    def upstream(self, process: RunningProcess) -> contextlib.AbstractAsyncContextManager[None]:
        return serve_upstream(create_app(os.environ["DEMO_TOKEN"]), self._socket)

    @contextlib.asynccontextmanager
    async def skills_and_traffic(self, process: RunningProcess) -> AsyncIterator[None]:
        """Adds the skills and starts the traffic. Workers must be running, because a release contacts the upstream."""
        assert process.runtime
        caller, is_new = await process.runtime.database.run(ensure_skills, self._accounts)
        traffic = asyncio.create_task(send_traffic(process.runtime, caller, with_history=is_new))
        try:
            yield
        finally:
            traffic.cancel()

    def _banner(self, url: str) -> str:
        lines = ["", "Sign in to the admin as:"]
        for demo in self._accounts.values():
            if demo.password:
                unchanged = demo.account.password == demo.password_hash
                lines.append(f"  {demo.name:<14} {demo.password if unchanged else '(password changed)'}")
        lines += ["", "demo-security starts with a review to give, and demo-owner with a rollout of track_parcel."]
        lines += ["Shadow traffic has caught wrong prices in quote_shipping 1.1.0. See its rollout."]
        lines += ["", "Programs' keys:"]
        lines += [f"  {demo.name:<14} {demo.key}" for demo in self._accounts.values() if not demo.password]
        lines += [
            "",
            "For the command line, as demo-admin, paste this into another terminal:",
            f'  export PATH={shlex.quote(str(Path(sys.argv[0]).absolute().parent))}:"$PATH"',
            f"  export SKILLWARD_HOME={shlex.quote(str(settings.HOME.path))}",
            f"  export SKILLWARD_URL={shlex.quote(url)}",
            f"  export SKILLWARD_KEY={self._accounts[Role.ADMIN].key}",
            "",
            "Call a skill as demo-agent:",
            f"  curl -s {shlex.quote(url + '/skills/air_quality')}"
            f" -H 'Authorization: Bearer {self._accounts[Role.AGENT].key}'"
            """ -H 'X-Skill-Context-ID: first-try' -H 'Content-Type: application/json' -d '{"city": "Oslo"}'""",
            "",
            "Next, for an API of your own: skillward allow https://api.example.com",
        ]
        return "\n".join(lines)

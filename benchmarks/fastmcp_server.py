"""Runs FastMCP for comparison. It has no key, checks nothing and records nothing."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from benchmarks import air
from benchmarks.stage import Stage
from tests.harness import eventually, free_port

_WORKERS = 2


def _document(origin: str) -> dict[str, Any]:
    def operation(name: str) -> dict[str, Any]:
        reply = {"description": "The air quality.", "content": {"application/json": {"schema": air.OUTPUT}}}
        body = {"required": True, "content": {"application/json": {"schema": air.INPUT}}}
        return {"operationId": name, "requestBody": body, "responses": {"200": reply}}

    paths = {f"/{name}": {"post": operation(name)} for name in ("air", "slow")}
    return {"openapi": "3.1.0", "info": {"title": "Air", "version": "1"}, "servers": [{"url": origin}], "paths": paths}


class FastMcpServer:
    def __init__(self, stage: Stage, installed_in: Path) -> None:
        folder, port = stage.folder(), free_port()
        env = {"UPSTREAM": stage.origin, "DOCUMENT": json.dumps(_document(stage.origin)), "HOME": str(folder)}
        command = [f"{installed_in}/bin/uvicorn", "fastmcp_app:app", "--app-dir", str(Path(__file__).parent)]
        command += ["--port", str(port), "--workers", str(_WORKERS), "--no-access-log", "--timeout-keep-alive", "60"]
        with (log := folder / "log").open("ab") as output:
            self.process = subprocess.Popen(
                command,
                env=env | {"FASTMCP_CHECK_FOR_UPDATES": "off"},
                cwd=folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        stage.callback(self._stop)
        eventually(
            lambda: self.process.poll() is not None or log.read_text().count("startup complete") == _WORKERS, 120
        )
        assert self.process.poll() is None, log.read_text()
        self.mcp_url = f"http://127.0.0.1:{port}/mcp"

    def _stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

"""Runs IBM's ContextForge for comparison, configured to do as little work as it can and to contact no other host."""

import contextlib
import os
import secrets
import signal
import subprocess
from pathlib import Path

import requests
import trustme

from benchmarks import air
from benchmarks.stage import Stage
from tests.harness import eventually, free_port
from tests.harness.clients import AccountClient
from tests.harness.services import Redis

_ADMIN = "admin@example.com"
_SECRETS = (
    *("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD"),
    *("PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD", "CSRF_SECRET_KEY"),
)
_ON = ("AUTH_REQUIRED", "AUTH_CACHE_ENABLED", "SSRF_ALLOW_LOCALHOST", "JSON_RESPONSE_ENABLED", "DISABLE_ACCESS_LOG")
_OFF = (
    *("USE_STATEFUL_SESSIONS", "MCPGATEWAY_CATALOG_ENABLED", "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK", "DCR_ENABLED"),
    *("MCPGATEWAY_A2A_ENABLED", "OAUTH_DISCOVERY_ENABLED", "LLMCHAT_ENABLED", "OTEL_ENABLE_OBSERVABILITY"),
    *("OBSERVABILITY_ENABLED", "PLUGINS_ENABLED", "AUDIT_TRAIL_ENABLED"),
    *("RATE_LIMITING_ENABLED", "COMPRESSION_ENABLED"),
)


class ContextForge:
    def __init__(self, stage: Stage, installed_in: Path) -> None:
        self._stage, self._bin, self._folder, self._port = stage, installed_in / "bin", stage.folder(), free_port()
        self._env = self._settings()
        # The first start has one worker, because two would race to create the tables.
        self._stop(self._start(workers=1))
        self.process = self._start(workers=2)
        stage.callback(self._stop, self.process)
        command = [f"{self._bin}/python", "-m", "mcpgateway.utils.create_jwt_token"]
        command += ["-u", _ADMIN, "--exp", "600", "--admin"]
        made = subprocess.run(command, env=self._env, cwd=self._folder, capture_output=True, text=True, check=True)
        self.admin = AccountClient(f"http://127.0.0.1:{self._port}", _ADMIN, made.stdout.split()[-1])
        self.mcp_url = f"{self.admin.url}/mcp/"

    def _settings(self) -> dict[str, str]:
        # ContextForge rereads the CA bundle for each call. A full bundle would double its CPU, so it gets one CA.
        trustme.CA().cert_pem.write_to_path(bundle := self._folder / "one.pem")
        env = {name: secrets.token_urlsafe(40) for name in _SECRETS} | dict.fromkeys(_ON, "true")
        env |= dict.fromkeys(_OFF, "false") | {"SSL_CERT_FILE": str(bundle), "HOME": str(self._folder)}
        env |= {"HOST": "127.0.0.1", "PLATFORM_ADMIN_EMAIL": _ADMIN, "LOG_LEVEL": "ERROR", "MCP_LIST_PAGE_SIZE": "1000"}
        if not self._stage.postgres:
            return env | {"DATABASE_URL": f"sqlite:///{self._folder}/peer.db", "CACHE_TYPE": "memory"}
        self._stage.callback((redis := Redis()).stop)
        url = self._stage.postgres.new_database().replace("postgresql:", "postgresql+psycopg:")
        env |= {"DATABASE_URL": url, "DB_POOL_CLASS": "queue", "DB_POOL_SIZE": "20"}
        return env | {"CACHE_TYPE": "redis", "REDIS_URL": redis.url}

    def _start(self, workers: int) -> subprocess.Popen[bytes]:
        command = [f"{self._bin}/gunicorn", "mcpgateway.main:app", "-k", "uvicorn.workers.UvicornWorker", "--preload"]
        command += ["-w", str(workers), "-b", f"127.0.0.1:{self._port}", "--timeout", "120", "--keep-alive", "60"]
        # Without this option, one worker often accepts every connection while the other is idle.
        command += ["--reuse-port"]
        with (log := self._folder / "log").open("ab") as output:
            process = subprocess.Popen(
                command, env=self._env, cwd=self._folder, stdout=output, stderr=output, start_new_session=True
            )
        eventually(lambda: process.poll() is not None or self._is_healthy(), 180)
        assert process.poll() is None, log.read_text()
        return process

    def _is_healthy(self) -> bool:
        with contextlib.suppress(requests.RequestException):
            return bool(AccountClient(f"http://127.0.0.1:{self._port}", "", "").request("GET", "/health").ok)
        return False

    def _stop(self, process: subprocess.Popen[bytes]) -> None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def register(self, name: str, path: str) -> None:
        tool = {"name": name, "url": f"{self._stage.origin}/{path}", "description": "A skill for a test."}
        tool |= {"integration_type": "REST", "request_type": "POST", "visibility": "public"}
        schemas = {"input_schema": air.INPUT, "output_schema": air.OUTPUT}
        self.admin.request("POST", "/tools", json={"tool": {**tool, **schemas}}).raise_for_status()

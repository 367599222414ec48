"""Load from wrk, against an upstream in nginx. Unlike those in Python, they leave nearly all the CPU to the gateway."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.air import SLOW_SECONDS
from benchmarks.load import Work, headers_of
from tests.harness import free_port

_NUMBER = 987654321
# It answers as `air.answer_to` does. It needs nginx's echo module, which Debian has in libnginx-mod-http-echo.
_NGINX = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 1000000; default_type application/json; client_body_temp_path body;
  map $request_body $city { "~(city[0-9]+)" $1; }
  server {
    listen 127.0.0.1:PORT backlog=1024;
    location /air { echo_read_request_body; echo -n '{"city":"$city","aqi":21}'; }
    location /slow { echo_read_request_body; echo_sleep SECONDS; echo -n '{"city":"$city","aqi":21}'; }
  }
}
"""
# Each request has its own number. An MCP reply is right if its structured result has the city of the reply's id.
_SCRIPT = r"""
local threads, number, body = {}, 0
right, wrong = 0, 0
function setup(thread) table.insert(threads, thread) end
function init(arguments) body = arguments[1] end
function request()
  number = number + 1
  return wrk.format("POST", nil, nil, (body:gsub("NUMBER", number)))
end
function response(status, headers, reply)
  local id, result = reply:match('"id": ?(%d+)'), reply
  if body:find("jsonrpc") then result = id and reply:match('"structuredContent": ?(%b{})') or "" end
  if status == 200 and result:find('"city' .. (id or "%d+") .. '"') and result:find('"aqi": ?21') then
    right = right + 1
  else
    wrong = wrong + 1
  end
end
function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("[%d, %d, %d, %d]", threads[1]:get("right"), failed, summary.duration, latency:percentile(50)))
end
"""


class Figures(NamedTuple):
    answered: int
    wrong: int
    rate: float
    p50_ms: float


@contextlib.contextmanager
def running_nginx() -> Iterator[str]:
    """Runs the air-quality API in nginx, and yields its origin."""
    if missing := [name for name in ("nginx", "wrk") if not shutil.which(name)]:
        raise click.ClickException(f"Install {' and '.join(missing)} first.")
    with tempfile.TemporaryDirectory() as folder:
        settings = _NGINX.replace("PORT", str(port := free_port())).replace("SECONDS", str(SLOW_SECONDS))
        Path(folder, "nginx.conf").write_text(settings)
        with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf"]) as nginx:
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                nginx.terminate()


def run(work: Work, concurrency: int, seconds: int) -> Figures:
    """The requests that are under way when the time is up are not counted, though the server may answer them."""
    body = json.dumps(work.body(_NUMBER)).replace(str(_NUMBER), "NUMBER")
    headers = [f"--header={name}: {value}" for name, value in headers_of(work).items()]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(_SCRIPT, file=script, flush=True)
        command = ["wrk", "-t1", f"-c{concurrency}", f"-d{seconds}", "--timeout=30", f"-s{script.name}", *headers]
        output = subprocess.run([*command, work.url, "--", body], capture_output=True, text=True, check=True).stdout
    answered, wrong, microseconds, p50 = json.loads(output.splitlines()[-1])
    if wrong and not work.may_fail:
        raise click.ClickException(f"{wrong} wrong replies from {work.url}.")
    return Figures(answered, wrong, answered * 1e6 / microseconds, p50 / 1000)

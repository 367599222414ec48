"""MCP helpers for tests: upstream MCP servers, and clients for Skillward's own MCP endpoint."""

import asyncio
import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from skills_app.formats.mcp import header_value
from tests.harness import eventually, free_port, unique
from tests.harness.commands import done
from tests.harness.upstream import UpstreamReply

DATA = Path(os.environ.get("TEST_DATA", Path(__file__).parents[3] / "shared/data"))
SDK_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_servers") / "sdk_server.py")]
STATELESS = "2026-07-28"


def tool(name, **fields):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"}, **fields}


def text(said):
    return {"type": "text", "text": said}


class Scripted:
    """A scripted MCP server, used as a route's reply. It speaks revision 2025-06-18, with sessions and SSE."""

    def __init__(self, *tools, result=None):
        self.pages, self.session = {None: {"tools": list(tools)}}, unique("session")
        # Either the result of every tool call, or a callable reply such as `UpstreamReply` or `hang_up`.
        self.result = result or {"content": [text("done")]}
        self.asked = []

    def count(self, method):
        return sum(message.get("method") == method for message in self.asked)

    def __call__(self, heard, connection):
        if heard.method != "POST":
            return UpstreamReply(b"", 405)
        message = heard.json
        if message.get("method") == "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {}}
        elif heard.headers.get("Mcp-Session-Id") != self.session:
            return UpstreamReply(b"", 404 if "Mcp-Session-Id" in heard.headers else 400)
        elif message.get("method") == "tools/list":
            result = self.pages[message["params"].get("cursor")]
        else:
            result = self.result
        self.asked.append(message)
        if "id" not in message or "method" not in message:
            return UpstreamReply(b"", 202)
        if callable(result):
            return result
        events = [
            {"jsonrpc": "2.0", "method": "notifications/message", "params": {}},
            {"jsonrpc": "2.0", "id": message["id"], **(result if "error" in result else {"result": result})},
        ]
        body = ": hello\r\n\r\n" + "".join(f"event: message\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events)
        return UpstreamReply(body.encode(), headers={"Mcp-Session-Id": self.session}, content_type="text/event-stream")


@contextlib.contextmanager
def sdk_server(command=SDK_SERVER):
    """Runs an MCP server over HTTP in another process, and yields its origin."""

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, str(port := free_port())]) as process:
        try:
            eventually(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def stdio(server, command, *options):
    """Allows a stdio MCP server as a destination, and returns its endpoint."""
    name = unique("stdio:server")
    done(server.deployment.run("allow", name, "--command", shlex.join(command), *options))
    return name


def rpc(account, method, params=None, *, query="", meta=None, headers=None, revision=STATELESS, capabilities=None):
    params, sent = dict(params or {}), {"MCP-Protocol-Version": revision}
    params["_meta"] = params.get("_meta", {}) | {f"skillward/{key}": value for key, value in (meta or {}).items()}
    if revision == STATELESS:
        prefix = "io.modelcontextprotocol/"
        params["_meta"] |= {f"{prefix}protocolVersion": revision, f"{prefix}clientCapabilities": capabilities or {}}
        name = params.get("name") or params.get("uri") or params.get("taskId")
        sent |= {"Mcp-Method": method, "Mcp-Name": header_value(name) if isinstance(name, str) else None}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return account.request("POST", f"/mcp{query}", json=message, headers=sent | (headers or {}))


def call_tool(account, name, arguments=None, **options):
    body = rpc(account, "tools/call", {"name": name, "arguments": arguments or {}}, **options).json()
    assert "result" in body, body
    return body["result"]


def tool_names(account, **options):
    return [each["name"] for each in rpc(account, "tools/list", **options).json()["result"]["tools"]]


def call_id_in(result):
    return result["_meta"]["skillward/reply"]["execution_metadata"]["call_id"]


def with_official_client(account, mode, work, query=""):
    """Connects the official MCP client to Skillward, and returns the result of `await work(client)`."""
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def run():
        headers = {"Authorization": f"Bearer {account.key}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=90) as http,
            Client(streamable_http_client(f"{account.url}/mcp{query}", http_client=http), mode=mode) as client,
        ):
            return await work(client)

    return asyncio.run(run())


def release_import(server, batch, agent=None):
    path = f"/imports/{batch['id']}"
    moved = server.admin.do("POST", f"{path}/status", {"status": "active", "force": True, "reason": "A test."})
    assert moved["refused"] == []
    server.admin.do("POST", f"{path}/grants", {"account": (agent or server.agent).name})


def import_tools(server, url, agent=None, **fields):
    """Imports and releases a server's tools, and returns their prefix."""
    prefix = fields.pop("prefix", unique("tools"))
    batch = server.admin.do("POST", "/imports", {"kind": "mcp", "url": url, "prefix": prefix, **fields})
    release_import(server, batch, agent)
    return prefix

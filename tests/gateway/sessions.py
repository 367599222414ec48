"""A client of MCP's revisions with a handshake, which reads a response's events one at a time."""

import json

from tests.harness import unique

REVISION = "2025-11-25"


class McpSession:
    def __init__(self, account, **capabilities):
        self._account = account
        self._headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": REVISION}
        params = {"protocolVersion": REVISION, "capabilities": capabilities}
        response = self.post({"id": 0, "method": "initialize", "params": params})
        self.capabilities = response.json()["result"]["capabilities"]
        self._headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]

    def post(self, message, **options):
        return self._account.request(
            "POST", "/mcp", json={"jsonrpc": "2.0", **message}, headers=self._headers, **options
        )

    def messages(self, method, request_id=None, **params):
        """Sends a request, and yields each message of its response."""
        response = self.post({"id": request_id or unique("id"), "method": method, "params": params}, stream=True)
        with response:
            if response.headers["Content-Type"] == "application/json":
                yield response.json()
                return
            lines = response.iter_lines(chunk_size=None)
            yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))

    def result(self, method, **params):
        (message,) = self.messages(method, **params)
        return message.get("result") or message

    def answer(self, question, result):
        assert self.post({"id": question["id"], "result": result}).status_code == 202

    def cancel(self, request_id):
        self.post({"method": "notifications/cancelled", "params": {"requestId": request_id}})

"""A scripted MCP server with resources and prompts, used as a route's reply. It keeps no sessions."""

import json

from tests.harness import unique
from tests.harness.tooling import release_import, rpc, text
from tests.harness.upstream import UpstreamReply

EVERY_KIND = ["tool", "resource", "prompt"]
_FIELDS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
_PAGE = 2


def resource(uri, name, **fields):
    return {"uriTemplate" if "{" in uri else "uri": uri, "name": name, **fields}


def prompt(name, *required, optional=(), **fields):
    arguments = [{"name": each, "required": each in required} for each in (*required, *optional)]
    return {"name": name, "arguments": arguments, **fields}


class ScriptedLibrary:
    """A list that it is not given is an unknown method. Unless `answers` says otherwise, it echoes each request."""

    def __init__(self, upstream, *resources, **lists):
        for each in resources:
            lists.setdefault("resources" if "uri" in each else "resourceTemplates", []).append(each)
        # `answers` has a result or an error, by URI, prompt's name or method.
        self.lists, self.answers, self.read = lists, {}, []
        self.url, self.prefix = upstream.route(self).url, unique("lib")

    def imported(self, server, kinds=EVERY_KIND, **fields):
        given = {"kind": "mcp", "url": self.url, "prefix": self.prefix, **({"kinds": kinds} if kinds else {})}
        return server.admin.do("POST", "/imports", given | fields)

    def released(self, server, agent, **fields):
        release_import(server, self.imported(server, **fields), agent)
        return self

    def __call__(self, heard, connection):
        if heard.method != "POST" or "id" not in (message := heard.json):
            return UpstreamReply(b"", 202)
        answer = self._answer(message["method"], message.get("params", {}))
        return UpstreamReply(
            {"jsonrpc": "2.0", "id": message["id"], **(answer if "error" in answer else {"result": answer})}
        )

    def _answer(self, method, params):
        if method in self.answers:
            return self.answers[method]
        if method == "initialize":
            return {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {}}
        if method == "resources/read":
            self.read.append(uri := params["uri"])
            return self.answers.get(uri, {"contents": [{"uri": uri, "text": f"{self.prefix} has {uri}"}]})
        if method == "prompts/get":
            said = text(json.dumps([params["name"], params["arguments"]], ensure_ascii=False))
            return self.answers.get(params["name"], {"messages": [{"role": "user", "content": said}]})
        if (field := _FIELDS.get(method)) not in self.lists:
            return {"error": {"code": -32601, "message": "Method not found"}}
        end = (start := int(params.get("cursor", 0))) + _PAGE
        return {field: self.lists[field][start:end]} | ({"nextCursor": str(end)} if self.lists[field][end:] else {})


def ask(account, method, params=None, **options):
    """Returns the result of a request to Skillward, or its error."""
    body = rpc(account, method, params, **options).json()
    return body.get("result") or body["error"]


def read(account, uri, **options):
    return ask(account, "resources/read", {"uri": uri}, **options)

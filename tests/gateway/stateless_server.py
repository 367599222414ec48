"""An MCP server of the stateless revision that asks questions and runs tasks, which no SDK's server does yet."""

import time

from tests.harness import unique
from tests.harness.tooling import STATELESS, text, tool
from tests.harness.upstream import UpstreamReply

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("Say hello.")}], "maxTokens": 9},
}
ROOTS = {"method": "roots/list", "params": {}}


def form(message="What is your name?"):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def accepted(**content):
    return {"action": "accept", "content": content}


def said(words):
    return {"content": [text(words)]}


def capabilities_in(params):
    return params["_meta"]["io.modelcontextprotocol/clientCapabilities"]


def missing(capabilities):
    return {"error": {"code": -32021, "message": "Missing.", "data": {"requiredCapabilities": capabilities}}}


def asking(*rounds, then=lambda params, answers: said(f"state-ok {answers}")):
    """Returns a tool that asks each round's questions in turn."""

    def run(params):
        done, answers = int(params.get("requestState", 0)), params.get("inputResponses")
        if done < len(rounds):
            return {"resultType": "input_required", "inputRequests": rounds[done], "requestState": str(done + 1)}
        return then(params, answers)

    return run


class UpstreamTask:
    def __init__(self, seconds=0, questions=None, **ending):
        """`ending` has the task's `result` or its `error`."""
        self.ends_at, self.questions, self.ending = time.monotonic() + seconds, dict(questions or {}), ending
        self.answers, self.is_cancelled = {}, False

    def state(self):
        if self.is_cancelled:
            return {"status": "cancelled"}
        if unanswered := {key: each for key, each in self.questions.items() if key not in self.answers}:
            return {"status": "input_required", "inputRequests": unanswered}
        if time.monotonic() < self.ends_at:
            return {"status": "working"}
        ending = self.ending or {"result": said(f"Done with {self.answers}")}
        return {"status": "failed" if "error" in ending else "completed", **ending}


class StatelessServer:
    """A route's reply. Each tool takes the request's params, and returns a result, an error or an UpstreamTask."""

    def __init__(self, **tools):
        self.tools, self.tasks, self.calls = tools, {}, []

    def __call__(self, heard, connection):
        if heard.method != "POST":
            return UpstreamReply(b"", 405)
        answer = self._answer(heard.json["method"], heard.json.get("params", {}))
        answer = answer if "error" in answer and "status" not in answer else {"result": answer}
        return UpstreamReply({"jsonrpc": "2.0", "id": heard.json.get("id"), **answer})

    def _answer(self, method, params):
        task = self.tasks.get(params.get("taskId"))
        match method:
            case "server/discover":
                return {"supportedVersions": [STATELESS], "capabilities": {"tools": {}} | TASKS}
            case "tools/list":
                return {"tools": [tool(name) for name in self.tools]}
            case "tools/call" | "prompts/get":
                self.calls.append(params)
                result = self.tools[params["name"]](params)
                return self._start(result, params) if isinstance(result, UpstreamTask) else result
            case "tasks/get":
                return {"taskId": params["taskId"], "pollIntervalMs": 50, **task.state()}
            case "tasks/update":
                task.answers |= params["inputResponses"]
                return {}
            case "tasks/cancel":
                task.is_cancelled = True
                return {}
        return {"error": {"code": -32601, "message": "Method not found"}}

    def _start(self, task, params):
        if "extensions" not in capabilities_in(params):
            return missing(TASKS)
        self.tasks[task_id := unique("task")] = task
        return {"resultType": "task", "taskId": task_id, "status": "working"}


def publish(server, route, upstream_name, name=None, *, kind="tool", fields=None, **execution):
    run = {"method": "mcp", "endpoint": route.url, kind: upstream_name, "side_effects": ["none"], "timeout_ms": 30_000}
    open_input = {"input_schema": {"type": "object"}} if kind == "tool" else {}
    return server.publish(name, execution=run | execution, **open_input | (fields or {}))

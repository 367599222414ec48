"""The conformance scenarios for progress, elicitation and tasks."""

import sys

import pytest

from tests.conformance.suite import HANDSHAKE, MARKS, failed_checks, signed_in_url
from tests.gateway.stateless_server import (
    ROOTS,
    SAMPLE,
    StatelessServer,
    UpstreamTask,
    asking,
    capabilities_in,
    form,
    publish,
    said,
)
from tests.harness.commands import ROOT
from tests.harness.tooling import STATELESS, import_tools, sdk_server, text

pytestmark = MARKS

_WITH_INPUT = """basic-elicitation basic-sampling basic-list-roots request-state multiple-input-requests multi-round
missing-input-response non-tool-request result-type unsupported-methods tampered-state capability-check
ignore-extra-params validate-input"""
_TASKS = """lifecycle capability-negotiation wire-fields request-state-removal mrtr-input request-headers
dispatch-and-envelope status-notifications required-task-error mrtr-composition"""
_ELICITATIONS = ("tools-call-elicitation", "elicitation-sep1034-defaults", "elicitation-sep1330-enums")
SCENARIOS = [
    *((revision, "tools-call-with-progress") for revision in (HANDSHAKE, STATELESS)),
    *((HANDSHAKE, name) for name in _ELICITATIONS),
    *((STATELESS, f"input-required-result-{name}") for name in _WITH_INPUT.split()),
    *((None, f"tasks-{name}") for name in _TASKS.split()),
]


def slow_compute(params):
    has_tasks = "extensions" in capabilities_in(params)
    return UpstreamTask(params["arguments"]["seconds"]) if has_tasks else said("Done.")


def by_capabilities(params):
    return asking({"question": form() if "elicitation" in capabilities_in(params) else SAMPLE})(params)


_ASKING = {
    "elicitation": asking({"user_name": form()}),
    "sampling": asking({"capital": SAMPLE}),
    "list_roots": asking({"roots": ROOTS}),
    "request_state": asking({"confirm": form()}),
    "tampered_state": asking({"confirm": form()}),
    "multiple_inputs": asking({"name": form(), "greeting": SAMPLE, "roots": ROOTS}),
    "multi_round": asking({"first": form()}, {"second": form()}),
    "capabilities": by_capabilities,
}
TOOLS = {f"test_input_required_result_{name}": run for name, run in _ASKING.items()} | {
    "greet": lambda params: said(f"Hello, {params['arguments']['name']}!"),
    "slow_compute": slow_compute,
    "failing_job": lambda params: UpstreamTask(result=said("It failed.") | {"isError": True}),
    "protocol_error_job": lambda params: UpstreamTask(error={"code": -32603, "message": "It crashed."}),
    "confirm_delete": lambda params: UpstreamTask(questions={"confirm": form()}),
    "multi_input": lambda params: UpstreamTask(questions={"first": form(), "second": form()}),
    "test_tool_with_task": asking({"user_name": form()}, then=lambda _, given: UpstreamTask(result=said(str(given)))),
}
PROMPT = "test_input_required_result_prompt"


@pytest.fixture(scope="module")
def url(shared_server, upstream):
    server, messages = shared_server, {"messages": [{"role": "user", "content": text("Hello.")}]}
    route = upstream.route(StatelessServer(**TOOLS, **{PROMPT: asking({"context": form()}, then=lambda *_: messages)}))
    for name in TOOLS:
        publish(server, route, name, name, client_requests=["elicitation", "sampling", "roots"])
    publish(server, route, PROMPT, PROMPT, kind="prompt")
    with sdk_server([sys.executable, "-P", str(ROOT / "tests/harness/mcp_servers/asking_server.py")]) as origin:
        server.allow(origin)
        import_tools(server, f"{origin}/mcp", prefix="")
        with signed_in_url(server.agent) as url:
            yield url


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario(url, revision, scenario):
    assert failed_checks(url, revision, scenario) == []

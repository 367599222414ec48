"""Errors over MCP: their words for the model, and their shape in each revision."""

import ast
import json
import re
from pathlib import Path
from uuid import uuid4

import jsonschema
import pytest

import skills_app
from skills_app.errors import Code
from skills_app.gateway.mcp.suggestions import suggestion_for_tools
from skills_app.messages import CHINESE, ENGLISH, msg, translated
from tests.harness import unique
from tests.harness.clients import reading
from tests.harness.tooling import DATA, STATELESS, call_tool, rpc

HTTP = re.compile(r"(GET|POST) /|/skills/|X-[A-Z]")
# The code of each sentence that names a route or a header, by how it begins. None is for one that no model is told to
# act on: it gives a cause, or a tool call never gets it.
CODES = {
    "Ask the user to give consent": Code.CONSENT_REQUIRED,
    "Call /skills/": Code.SKILL_DISABLED,
    "Do not call it again": Code.SKILL_DISABLED,
    **dict.fromkeys(("Did you mean", "GET /skills", "Choose another", "{reasons} Pin"), Code.SKILL_NOT_FOUND),
    **dict.fromkeys(("Leave out X-User-ID", "Send X-Execution-Mode"), Code.FORBIDDEN),
    **dict.fromkeys(("Name the user", "To call it for yourself"), Code.BAD_REQUEST),
    "Send a new key": Code.IDEMPOTENCY_MISMATCH,
    "Send it again only": Code.OUTCOME_UNKNOWN,
    **dict.fromkeys(("Collect it", "The consent token is for", "X-User-ID or a consent token names"), None),
    **dict.fromkeys(("X-User-Token is refused", "This server is not set up", "The identity provider's keys"), None),
}


def templates_that_name_http():
    root = Path(skills_app.__file__).parent
    for file in (*root.glob("calls/**/*.py"), *root.glob("runners/**/*.py"), root / "manifests/bindings.py"):
        if HTTP.search(source := file.read_text()):
            calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call) and node.args)
            texts = (getattr(call.args[0], "value", "") for call in calls if getattr(call.func, "id", "") == "msg")
            yield from (text for text in texts if isinstance(text, str) and HTTP.search(text))


@pytest.mark.parametrize("language", [ENGLISH, CHINESE])
def test_no_suggestion_tells_the_model_to_use_a_route_or_a_header(language):
    facts = dict.fromkeys(("url", "name", "names", "account", "origin", "user"), "x")
    facts |= {"reasons": "", "path": "/skills/x/1"}
    reworded = []
    for template in templates_that_name_http():
        (code,) = (code for start, code in CODES.items() if template.startswith(start))
        if code:
            reply = {"error": {"code": code}, "suggestion": translated(msg(template, **facts, id=uuid4()), language)}
            reworded.append(suggestion_for_tools(reply, search_mode=False, needs_tokens=True))
    assert ([text for text in reworded if HTTP.search(text)], len(reworded) > 10) == ([], True)


def test_the_model_is_told_what_to_pass_on_to_its_user(server, upstream):
    def advice(agent, name, **options):
        return call_tool(agent, name, **options)["content"][0]["text"].partition("Suggestion: ")[2]

    personal, route = server.account("agent", user_source="fixed", user=unique("user")), upstream.route()
    server.grant(mail := server.publish(security_requirements=[{"user_consent": "mail"}]), personal)
    assert advice(server.agent, mail).endswith("must then add the consent's token to this client's settings.")
    assert advice(personal, mail).endswith("scope=mail or in their application. Then call it again.")
    assert advice(personal, mail + "x") == f"Did you mean {mail}? Use another of your tools, or tell the user."
    assert advice(personal, mail, headers={"X-Execution-Mode": "x"}).startswith("You cannot correct this. Tell the")
    mine = server.publish(execution=reading(route.url, request={"query": {"for": "context.user_id"}}))
    assert advice(server.agent, mine) == "Tell the user that this client's settings must name them."
    server.rule(mine, suggestion="Read GET /skills. Send X-User-ID.")
    assert advice(server.agent, mine) == "Read GET /skills. Send X-User-ID."


@pytest.mark.parametrize("revision", [STATELESS, "2025-11-25", "2025-06-18"])
def test_an_error_has_the_id_and_the_code_that_its_revision_allows(server, revision):
    sent = {"headers": {"MCP-Protocol-Version": revision}}
    unread = [server.agent.request("POST", "/mcp", data=body, **sent).json() for body in ("{", "[]", "x" * 1200_000)]
    assert [reply["error"]["code"] for reply in unread] == [-32700, -32600, 413]
    assert {reply.get("id", "left out") for reply in unread} == {None if revision == "2025-06-18" else "left out"}
    wrong = (
        {"headers": {"Authorization": "Bearer no"}},
        {"headers": {"Origin": "http://a.example"}},
        {"query": "?mode=x"},
    )
    refused = [rpc(server.agent, "tools/list", revision=revision, **options).json() for options in wrong]
    assert [(reply["id"], reply["error"]["code"]) for reply in refused] == [(1, 401), (1, 403), (1, -32600)]
    if (file := DATA / f"mcp-schema/{revision}.json").exists():
        wire = jsonschema.Draft202012Validator(json.loads(file.read_text()) | {"$ref": "#/$defs/JSONRPCErrorResponse"})
        assert [reply for reply in (*unread, *refused) if not wire.is_valid(reply)] == []

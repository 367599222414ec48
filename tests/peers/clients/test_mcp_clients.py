"""Common MCP clients and agent frameworks, with their default settings. The test plays their model."""

import contextlib
import json
import re
import sys
from urllib.parse import unquote

import pytest

from tests.harness import unique
from tests.harness.clients import object_schema
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import reader, writer
from tests.peers import LANGGRAPH_PYTHON, NODE_MODULES, PEERS_PYTHON, needs
from tests.peers.clients.remote import decide, held_calls, started

pytestmark = pytest.mark.slow

CLIENTS = [
    pytest.param((sys.executable, "with_mcp.py"), id="python"),
    pytest.param(("node", "with_typescript.cjs", "1"), id="typescript-1", marks=needs(NODE_MODULES)),
    pytest.param(("node", "with_typescript.cjs", "2"), id="typescript-2", marks=needs(NODE_MODULES)),
    pytest.param((sys.executable, "with_openai_agents.py"), id="openai-agents"),
    pytest.param((PEERS_PYTHON, "with_pydantic_ai.py"), id="pydantic-ai", marks=needs(PEERS_PYTHON)),
    pytest.param((LANGGRAPH_PYTHON, "with_langgraph.py"), id="langgraph", marks=needs(LANGGRAPH_PYTHON)),
]
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
ODD_INPUTS = object_schema(["page[size]"], **{"page[size]": INTEGER, "$top": INTEGER, "ids": {"type": "array"}})
# Each output schema comes with a result that fits it.
ODD_OUTPUTS = [
    ({"type": "array", "items": object_schema(id=INTEGER)}, [{"id": 7}]),
    ({"type": ["object", "null"]}, None),
    ({"oneOf": [object_schema(["id"], id=INTEGER), TEXT]}, "已发货"),
    ({"$ref": "#/$defs/a", "$defs": {"a": object_schema(id=INTEGER, next={"$ref": "#/$defs/a"})}}, {"id": 7}),
]


class PlayedModel:
    def __init__(self, exchange, asked):
        self._exchange, self.tools = exchange, asked["tools"]

    def call(self, name, arguments=None):
        """Makes a tool call, and returns the text that the client shows the model."""
        return self._exchange({"name": name, "arguments": arguments or {}})["text"]


@pytest.fixture(scope="module", params=CLIENTS)
def client(request):
    with started(*request.param) as exchange:
        yield exchange


@pytest.fixture(scope="module")
def skills(shared_server, upstream):
    """Every client lists these, and a list that a client cannot read would fail all its tests."""
    parts = [reader(shared_server, upstream, input_schema=ODD_INPUTS)]
    return parts + [reader(shared_server, upstream, UpstreamReply(data), output_schema=s) for s, data in ODD_OUTPUTS]


@pytest.fixture
def conversation(client, server, skills):
    """A function that starts one run of the client's agent, for an account that may call these skills."""

    @contextlib.contextmanager
    def start(*parts, headers=None, account=None):
        account = account or server.account("agent")
        for part in [*skills, *parts]:
            server.grant(part.name, account)
        headers = {"Authorization": f"Bearer {account.key}", **(headers or {})}
        model = PlayedModel(client, client({"url": f"{server.url}/mcp", "headers": headers}))
        try:
            yield model
        finally:
            assert client(None) == {}

    return start


def test_it_reads_with_odd_inputs_and_outputs(conversation, skills):
    paged, *others = skills
    with conversation() as model:
        offered = model.tools[paged.name]["properties"]
        assert [name for name in offered if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII)] == []
        assert "items" in offered["ids"]
        size, top = (next(name for name in offered if word in name) for word in ("size", "top"))
        assert json.loads(model.call(paged.name, {size: 5, top: 2, "ids": [1]})) == {"ok": True}
        assert set(unquote(paged.heard[-1].rest)[1:].split("&")) == {"page[size]=5", "$top=2", "ids=1"}
        for part, (_, data) in zip(others, ODD_OUTPUTS, strict=True):
            text = model.call(part.name)
            assert text == data or json.loads(text or "null") in (data, {"result": data})


def test_it_repairs_a_write_which_is_then_sent_once(conversation, server, upstream):
    refusal = UpstreamReply({"message": "The name must start with team/."}, 422)
    schema = object_schema(["name"], name=TEXT | {"minLength": 2})
    creating = writer(server, upstream, {"id": 7}, input_schema=schema)
    renaming = writer(server, upstream, refusal, {"id": 7}, input_schema=schema)
    with conversation(creating, renaming) as model:
        assert "at least 2 characters" in model.call(creating.name, {"name": "a"})
        assert json.loads(model.call(creating.name, {"name": "李雷"})) == {"id": 7}
        assert "must start with team/" in model.call(renaming.name, {"name": "ops"})
        assert json.loads(model.call(renaming.name, {"name": "team/ops"})) == {"id": 7}
    assert [heard.json["name"] for heard in creating.heard + renaming.heard] == ["李雷", "ops", "team/ops"]


def test_it_collects_a_held_call_until_it_is_approved(conversation, server, upstream):
    mail = writer(server, upstream, {"id": 7}, output_schema=object_schema(["id"], id=INTEGER))
    server.rule(mail.name, "require_approval", message="Mail to outsiders needs a second look.")
    with conversation(mail) as model:
        text = model.call(mail.name)
        (call,) = held_calls(server, mail.name)
        assert (call["id"] in text, "needs a second look" in text) == (True, True)
        for _ in range(2):
            assert "pending" in model.call("skillward_result", {"call_id": call["id"]})
        assert mail.heard == []
        decide(server, call["id"])
        while "pending" in (text := model.call("skillward_result", {"call_id": call["id"]})):
            pass
    assert (json.loads(text), len(mail.heard)) == ({"id": 7}, 1)


def test_it_lists_the_rest_when_a_consent_has_been_revoked(conversation, server, upstream, skills):
    account, user = server.account("agent"), unique("user")
    scopes = ("mail", "calendar")
    mail, calendar = (reader(server, upstream, security_requirements=[{"user_consent": each}]) for each in scopes)
    consents = [server.consent(user, scope, agent=account) for scope in scopes]
    server.issuer.do("DELETE", f"/consents/{consents[0]['id']}")
    headers = {"X-User-Consent-Token": ",".join(consent["token"] for consent in consents)}
    with conversation(mail, calendar, account=account, headers=headers) as model:
        assert [part.name in model.tools for part in (mail, calendar, skills[0])] == [False, True, True]
        assert json.loads(model.call(calendar.name)) == {"ok": True}


def test_it_goes_on_when_a_grant_is_revoked_in_mid_run(conversation, server, upstream):
    account, lost, kept = server.account("agent"), writer(server, upstream), reader(server, upstream)
    with conversation(lost, kept, account=account) as model:
        server.admin.do("DELETE", f"/skills/{lost.name}/grants", {"account": account.name, "right": "call"})
        assert "SKILL_NOT_FOUND" in model.call(lost.name)
        assert json.loads(model.call(kept.name)) == {"ok": True}
    assert lost.heard == []

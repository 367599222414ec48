"""The official clients use the official server-everything, which runs over stdio behind Skillward."""

import base64
import shutil
import sys

import pytest

from tests.harness.tooling import import_tools, stdio
from tests.peers import NODE_MODULES, needs
from tests.peers.clients.remote import started

pytestmark = [pytest.mark.slow, pytest.mark.both_modes, needs(NODE_MODULES)]

PACKAGE = NODE_MODULES / "@modelcontextprotocol/server-everything/dist"
DOCUMENT, TEXT, BLOB = (
    f"demo://resource/{path}" for path in ("static/document/features.md", "dynamic/text/3", "dynamic/blob/4")
)
CLIENTS = {
    "python-stateless": (sys.executable, "everything.py", "auto"),
    "python-handshake": (sys.executable, "everything.py", "legacy"),
    "typescript-1": ("node", "everything.cjs", "1"),
    "typescript-2": ("node", "everything.cjs", "2"),
}


@pytest.fixture(scope="module")
def imported(shared_server):
    endpoint = stdio(shared_server, [shutil.which("node"), str(PACKAGE / "index.js"), "stdio"])
    agent = shared_server.account("agent")
    return agent, import_tools(shared_server, endpoint, agent, kinds=["tool", "resource", "prompt"])


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_uses_its_resources_prompts_progress_and_elicitation(server, imported, client):
    agent, prefix = imported
    connection = {"url": f"{server.url}/mcp", "headers": {"Authorization": f"Bearer {agent.key}"}}
    with started(*CLIENTS[client]) as exchange:
        seen = exchange(connection | {"prefix": prefix, "uris": [DOCUMENT, TEXT, BLOB]})

    assert DOCUMENT in [each["uri"] for each in seen["resources"]["resources"]]
    templates = {each["uriTemplate"] for each in seen["templates"]["resourceTemplates"]}
    assert templates == {f"demo://resource/dynamic/{kind}/{{resourceId}}" for kind in ("text", "blob")}
    assert seen[DOCUMENT]["contents"][0]["text"] == (PACKAGE / "docs/features.md").read_text()
    assert seen[TEXT]["contents"][0]["text"].startswith("Resource 3:")
    assert base64.b64decode(seen[BLOB]["contents"][0]["blob"]).startswith(b"Resource 4:")
    assert f"{prefix}_args-prompt" in [each["name"] for each in seen["prompts"]["prompts"]]
    assert seen["prompt"]["messages"][0]["content"]["text"] == "What's weather in 上海?"
    # A client may handle the last notification after the result, and then drops it.
    assert seen["progress"][:3] == [[1, 4], [2, 4], [3, 4]]
    assert "completed" in seen["long"]["content"][0]["text"]
    assert seen["questions"] == ["Please provide inputs for the following fields:"]
    assert "Name: 李雷" in "\n".join(block["text"] for block in seen["asked"]["content"])

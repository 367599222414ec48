"""What a model gets over MCP: an upstream tool's own blocks, files, and the headers of an upstream's reply."""

import base64
import json
import secrets
import shutil

import pytest

from skills_app.gateway.mcp.content import succeeded
from tests.harness.clients import expect, object_schema
from tests.harness.tooling import Scripted, call_id_in, call_tool, import_tools, stdio, text, with_official_client
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader, writer
from tests.peers import NODE_MODULES, needs

FILESYSTEM = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
ABOUT = {"annotations": {"audience": ["user"], "priority": 0.5}, "_meta": {"example.com/source": "disk"}}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a.txt", "name": "a.txt"} | ABOUT
LONG = "A line that is stored once. " * 3
ROW = {"v": 1.1, "said": LONG}


def stored_outcome(server, result):
    query = "SELECT outcome FROM skills_app_callpayload WHERE call_id = %s"
    return server.deployment.sql(query, call_id_in(result).replace("-", ""))[0][0]


@pytest.fixture(scope="module")
def scripted_tool(shared_server, upstream):
    route = upstream.route(scripted := Scripted())
    return scripted, shared_server.publish(execution={"method": "mcp", "endpoint": route.url, "tool": "do"})


@pytest.mark.parametrize(
    ("blocks", "structured", "data", "in_content"),
    [
        ([text(LONG) | ABOUT], None, LONG, []),
        ([text(json.dumps(ROW, indent=2)) | ABOUT], None, ROW, []),
        ([IMAGE, text(LONG) | ABOUT, LINK], None, {"content": [IMAGE, text(LONG) | ABOUT, LINK]}, []),
        ([text(LONG) | ABOUT], {"content": LONG}, None, [0]),
        ([IMAGE, text(LONG) | ABOUT, LINK], {"result": LONG}, None, [0, 2]),
        ([text(json.dumps(ROW)), text("7")], {"result": [ROW, 8]}, None, [1]),
        ([text("Found one.") | ABOUT], ROW, None, [0]),
    ],
)
def test_a_tools_own_blocks_reach_the_model_and_are_stored_once(
    server, scripted_tool, blocks, structured, data, in_content
):
    scripted, name = scripted_tool
    scripted.result = {"content": blocks} | ({"structuredContent": structured} if structured else {})
    result = call_tool(server.agent, name)
    assert {key: result[key] for key in scripted.result} == scripted.result
    assert call_tool(server.agent, "skillward_result", {"call_id": call_id_in(result)})["content"] == blocks
    assert stored_outcome(server, result).count(LONG) == 1
    reply = expect(server.agent.collect(call_id_in(result)), 200)
    assert (reply["data"], reply.get("content", [])) == (structured or data, [blocks[n] for n in in_content])
    assert "blocks" not in reply


def test_a_tools_long_error_keeps_its_end_and_its_structured_content(server, scripted_tool):
    scripted, name = scripted_tool
    scripted.result = {"content": [text(f"Start {'.' * 20_000} End")], "structuredContent": {"n": 7}, "isError": True}
    said = expect(server.agent.call(name), 422)["error_message"]
    assert ("Start" in said, said.endswith('End\n{"n":7}'), len(said) < 9000) == (True, True, True)


def test_a_tool_with_only_structured_content_is_given_as_text(server, scripted_tool):
    scripted, name = scripted_tool
    scripted.result = {"content": [], "structuredContent": {"n": 1}}
    assert call_tool(server.agent, name)["content"] == [text('{"n":1}')]


@pytest.mark.slow
@needs(FILESYSTEM)
def test_a_file_through_the_filesystem_server_reaches_the_model_once(server, tmp_path):
    first = secrets.token_hex(8)
    (path := tmp_path / "notes.txt").write_text(written := f"{first}\n" + 'A line, with "quotes": 1.10\n' * 1000)
    (settings := tmp_path / "settings.json").write_text(f'{{\n  "v": 1.10,\n  "password": "{first}"\n}}\n')
    prefix = import_tools(server, stdio(server, [shutil.which("node"), str(FILESYSTEM), str(tmp_path)]))
    result = call_tool(server.agent, f"{prefix}_read_text_file", {"path": str(path)})
    assert (result["content"], result["structuredContent"]) == ([text(written)], {"content": written})
    assert stored_outcome(server, result).count(first) == 1
    result = call_tool(server.agent, f"{prefix}_read_text_file", {"path": str(settings)})
    masked = settings.read_text().replace(first, "[REDACTED]")
    assert (result["content"], result["structuredContent"]) == ([text(masked)], {"content": masked})


@pytest.mark.parametrize(
    ("media_type", "size", "kind", "given_as"),
    [
        ("image/png", 10, "image", "image/png"),
        ("Image/JPG; q=1", 10, "image", "image/jpeg"),
        ("audio/wav", 10, "audio", "audio/wav"),
        ("image/svg+xml", 10, "resource", "image/svg+xml"),
        ("image/tiff", 10, "resource", "image/tiff"),
        ("image/png", 4_000_000, "resource", "image/png"),
        ("image/png", 0, "resource", "image/png"),
        ("", 10, "resource", "application/octet-stream"),
    ],
)
def test_a_file_is_a_block_that_vendors_accept(media_type, size, kind, given_as):
    file = {"media_type": media_type, "base64": base64.b64encode(b"x" * size).decode(), "filename": "a b"}
    result = succeeded({"data": file, "execution_metadata": {"call_id": "7"}}, None)
    block, about = result.pop("content")
    resource = {"resource": {"uri": "skillward://calls/7/1/a%20b", "mimeType": given_as, "blob": file["base64"]}}
    assert block == {"type": kind} | (
        resource if kind == "resource" else {"data": file["base64"], "mimeType": given_as}
    )
    assert (json.loads(about["text"]), result) == ({"media_type": media_type, "filename": "a b"}, {"isError": False})


@pytest.mark.slow
def test_the_official_client_gets_files_and_no_base64_as_text(server, upstream):
    agent, content = server.account("agent"), secrets.token_bytes(300)
    schema = object_schema(["media_type", "base64"], media_type={"type": "string"}, base64={"type": "string"})
    as_file = {"output_schema": schema, "execution": {"reply_format": "base64"}}
    image = reader(server, upstream, UpstreamReply(content, content_type="image/png"), **as_file)
    pdf = reader(server, upstream, UpstreamReply(content, content_type="application/pdf"), **as_file)
    both = server.publish(execution=flow(image.step("image"), pdf.step("pdf")), output_schema={"type": "object"})
    for name in (image.name, pdf.name, both):
        server.grant(name, agent)

    async def work(client):
        await client.list_tools()
        return [await client.call_tool(name, {}) for name in (image.name, both)]

    alone, together = with_official_client(agent, "auto", work)
    encoded = base64.b64encode(content).decode()
    assert [(block.type, block.data) for block in alone.content] == [("image", encoded)]
    assert (together.content[0].data, together.content[1].resource.blob) == (encoded, encoded)
    assert together.structured_content == {
        "image": {"media_type": "image/png"},
        "pdf": {"media_type": "application/pdf"},
    }
    assert [result.model_dump_json().count(encoded) for result in (alone, together)] == [1, 2]
    assert expect(agent.call(image.name), 200)["data"]["base64"] == encoded


def test_headers_and_where_an_accepted_request_ends_reach_the_model(server, upstream):
    token = secrets.token_hex(8)
    replies = (
        UpstreamReply([1], headers={"X-Total-Count": "250"}),
        UpstreamReply(b"", 202, {"Location": f"https://example.com/jobs/7?token={token}"}),
    )
    part = writer(server, upstream, *replies, execution={"response_headers": ["X-Total-Count"]})
    counted, accepted = (call_tool(server.agent, part.name) for _ in replies)
    assert [block["text"] for block in counted["content"]] == [
        "[1]",
        "The upstream's reply had these headers:\nX-Total-Count: 250",
    ]
    said = "\n".join(block["text"] for block in accepted["content"])
    assert (accepted["isError"], "only accepted" in said) == (False, True)
    assert f"will be at https://example.com/jobs/7?token={token}" in said
    assert token not in stored_outcome(server, accepted)


def test_a_tool_that_lists_a_schema_says_that_an_accepted_request_succeeded(server, upstream):
    part = writer(server, upstream, UpstreamReply(b"", 202, {"Location": "/jobs/7"}), output_schema=object_schema())
    result = call_tool(server.agent, part.name)
    assert ("structuredContent" in result, result["_meta"]["skillward/reply"]["status_code"]) == (False, 200)
    assert result["content"][0]["text"].startswith("The call succeeded")
    assert text("Its status or its result will be at /jobs/7") in result["content"]
